cpp.has_header('protozero/pbf_writer.hpp', required: true)

executable('hugeslab-profile',
  'capture.cpp', 'control.cpp', 'debug_files.cpp', 'flame.cpp', 'main.cpp', 'pprof.cpp',
  'profile.cpp', 'sources.cpp', 'symbols.cpp', 'top.cpp',
  link_with: cli_lib,
  dependencies: [cli_deps, profile_reader_dep, dependency('libdw'), dependency('zlib'),
    cpp.find_library('iberty', has_headers: 'libiberty/demangle.h')],
  override_options: ['optimization=s'],
  install: true, install_dir: get_option('libdir') / 'hugeslab')
