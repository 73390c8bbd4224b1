profile_lib = static_library('profile',
  'dump.cpp', 'exported.cpp', 'frame_rule.cpp', 'sampler.cpp', 'tables.cpp', 'thread_stack.cpp',
  'unwind.cpp',
  include_directories: src_inc, dependencies: no_lto_dep, pic: true)

profile_reader_lib = static_library('profile_reader', 'reader.cpp', dependencies: os_dep)
profile_reader_dep = declare_dependency(link_with: profile_reader_lib, dependencies: os_dep)
