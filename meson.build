project('hugeslab', 'c', 'cpp',
  version: '0.3.0',
  meson_version: '>= 1.0',
  default_options: ['buildtype=release', 'cpp_std=gnu++20', 'c_std=gnu11', 'warning_level=2'])

cpp = meson.get_compiler('cpp')
add_project_arguments('-D_GNU_SOURCE', language: 'c')
add_project_arguments(
  '-DHUGESLAB_VERSION="@0@"'.format(meson.project_version()),
  '-fvisibility=hidden', '-fvisibility-inlines-hidden',
  language: 'cpp')
# src/api/seal.sh needs symbols that it can make local, and machine code. Distributions put -flto in
# CXXFLAGS, which follows the project's arguments but not those of a dependency.
add_project_arguments(cpp.get_supported_arguments('-fno-gnu-unique'), language: 'cpp')
no_lto_dep = declare_dependency(compile_args: '-fno-lto')

src_inc = include_directories('src')
public_inc = include_directories('include')
threads_dep = dependency('threads')

# In layer order: a folder includes only those above it.
subdir('src/os')
subdir('src/config')
subdir('src/lease')
subdir('src/heap')
subdir('src/profile')
subdir('src/report')
subdir('src/process')
subdir('src/threads')
subdir('src/fork')
subdir('src/api')
subdir('include')

# Another project wants only the library, and needs none of the other dependencies.
if meson.is_subproject()
  subdir_done()
endif

subdir('src/daemon')
subdir('src/cli')

subdir('cmake')
subdir('config')
subdir('man')
subdir('systemd')

if get_option('bench')
  subdir('bench')
endif
if get_option('tests')
  subdir('examples')
  subdir('tests')
endif
