# How other programs get the library: its headers, pkg-config, and Meson's dependency('hugeslab').
anchor_lib = static_library('hugeslab-anchor', '../src/api/anchor.cpp',
  include_directories: public_inc, pic: true, override_options: 'b_lto=false',
  install: not meson.is_subproject())
# malloc_trim: or a later library's call would bring in glibc's whole malloc in a static link.
anchor_args = ['-Wl,-u,hugeslab_anchor', '-Wl,-u,malloc_trim']

hugeslab_shared_dep = declare_dependency(include_directories: public_inc,
  link_whole: anchor_lib, link_with: hugeslab_so, link_args: anchor_args)
# -z now, as in the shared library: no lazy binding inside malloc.
hugeslab_static_dep = declare_dependency(include_directories: public_inc,
  link_whole: anchor_lib, link_with: hugeslab_a, link_args: [anchor_args, '-Wl,-z,now'])

prefers_static = get_option('default_library') == 'static'
hugeslab_dep = prefers_static ? hugeslab_static_dep : hugeslab_shared_dep
meson.override_dependency('hugeslab', hugeslab_dep)
meson.override_dependency('hugeslab', prefers_static ? hugeslab_shared_dep : hugeslab_static_dep,
  static: not prefers_static)

if not meson.is_subproject()
  install_headers('hugeslab/hugeslab.h', 'hugeslab/hugeslab.hpp', subdir: 'hugeslab')
  import('pkgconfig').generate(name: 'hugeslab',
    description: 'A malloc on pre-faulted, NUMA-local huge pages',
    libraries: ['-L${libdir}', anchor_args, '-lhugeslab-anchor', '-lhugeslab'],
    libraries_private: ['-Wl,-z,now', '-lstdc++', '-lm'])
endif
