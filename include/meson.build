# How other programs get the library: its headers, pkg-config, and Meson's dependency('hugeslab').
anchor_lib = static_library('anchor', '../src/api/anchor.cpp',
  include_directories: public_inc, dependencies: no_lto_dep, pic: true)

hugeslab_shared_dep = declare_dependency(include_directories: public_inc,
  link_whole: anchor_lib, link_with: hugeslab_so)
# -z now, as in the shared library: no lazy binding inside malloc. --eh-frame-hdr: without it, a
# -static program can unwind only after our constructor has run.
static_link_args = ['-Wl,-z,now', '-Wl,--eh-frame-hdr']
hugeslab_static_dep = declare_dependency(include_directories: public_inc,
  link_whole: anchor_lib, link_with: hugeslab_a, link_args: static_link_args)

prefers_static = get_option('default_library') == 'static'
hugeslab_dep = prefers_static ? hugeslab_static_dep : hugeslab_shared_dep
meson.override_dependency('hugeslab', hugeslab_dep)
meson.override_dependency('hugeslab', prefers_static ? hugeslab_shared_dep : hugeslab_static_dep,
  static: not prefers_static)

if not meson.is_subproject()
  install_headers('hugeslab/hugeslab.h', 'hugeslab/hugeslab.hpp', subdir: 'hugeslab')
  # An object under an archive's name, like glibc's libmcheck.a, so that -l always links it.
  # An archive would need -u or --whole-archive, which cgo refuses.
  custom_target(input: anchor_lib.extract_objects('../src/api/anchor.cpp'),
    output: 'libhugeslab-anchor.a', command: ['cp', '@INPUT@', '@OUTPUT@'],
    install: true, install_dir: get_option('libdir'))
  import('pkgconfig').generate(name: 'hugeslab',
    description: 'A malloc on pre-faulted, NUMA-local huge pages',
    libraries: ['-L${libdir}', '-lhugeslab-anchor', '-lhugeslab'],
    libraries_private: [static_link_args, '-lstdc++', '-lm'])
endif
