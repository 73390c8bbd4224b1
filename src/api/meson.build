# The entry points, compiled once for the release library and once for the checked one.
api_src = files('malloc.cpp')
api_src += files('glibc.cpp', 'jemalloc.cpp', 'mallctl.cpp', 'controls.cpp')
api_src += files('created.cpp', 'epoch.cpp', 'owners.cpp')
api_src += files('alloc.cpp', 'figures.cpp', 'open.cpp', 'ranges.cpp', 'region.cpp', 'verify.cpp')
api_src += files('warm.cpp')
release_src = api_src + files('blocks.cpp')

# -fno-builtin: the compiler must not turn the bodies of malloc's family into calls to each other.
# The standard library's assertions would make operator new need libstdc++.so.
api_args = ['-fno-builtin-malloc', '-fno-builtin-calloc', '-fno-builtin-free', '-fno-plt',
  '-fsized-deallocation', '-U_GLIBCXX_ASSERTIONS']
api_dep = declare_dependency(include_directories: [src_inc, public_inc], dependencies: no_lto_dep)
# What every program gets, and is the same in both libraries.
entry_lib = static_library('entry', 'startup.cpp', 'heir.cpp',
  'clone.cpp', 'fork.cpp', 'page_calls.cpp', 'transfers.cpp', 'vfork.cpp', 'waits.cpp',
  cpp_args: '-fno-plt', dependencies: api_dep, pic: true)
core_libs = [entry_lib, fork_lib, threads_lib, process_lib, report_lib, profile_lib, heap_lib,
  lease_lib, config_lib, os_lib]

api_lib = static_library('api', release_src, 'new.cpp', 'new_failure.cpp',
  cpp_args: api_args, dependencies: api_dep, pic: true)

seal = [find_program('seal.sh'), '@OUTPUT@', find_program('readelf'), find_program('objcopy'),
  cpp.cmd_array(), '-Wl,--whole-archive', '@INPUT@', '-Wl,--no-whole-archive']

plugins_lib = static_library('plugins', 'deep_bind.cpp', 'loaded_object.cpp',
  dependencies: api_dep, pic: true, override_options: 'optimization=s')

# The archive uses the program's C++ runtime. Each file of entry points stays a member of its own,
# so that a program gets only the names that it asks for.
archive_lib = static_library('archive', 'archive.cpp', dependencies: api_dep, pic: true)
members = [custom_target(output: 'core.o', input: [core_libs, archive_lib, plugins_lib], command: seal)]
foreach source : release_src + files('new.cpp', 'new_failure.cpp')
  members += custom_target(output: import('fs').stem(source) + '.o',
    input: api_lib.extract_objects(source), command: seal)
endforeach
hugeslab_a = static_library('hugeslab', members, link_language: 'cpp',
  install: not meson.is_subproject())

# The shared libraries load no C++ runtime: see cxx_runtime.hpp.
private_runtime_lib = static_library('private_runtime',
  'find_object.cpp', 'private_runtime.cpp',
  dependencies: api_dep, pic: true, override_options: 'optimization=s')
program_runtime_lib = static_library('program_runtime', 'program_runtime.cpp',
  dependencies: api_dep, pic: true, override_options: ['cpp_eh=none', 'optimization=s'])
seal_with_runtime = {
  'command': [seal, '-l:libstdc++.a', '-l:libgcc_eh.a', '-T', files('private_runtime.ld'),
    '-Wl,--wrap=_dl_find_object'],
  # With these and find_object.cpp, the shared libraries need nothing newer than glibc 2.34.
  'env': {'UNVERSIONED': '__rseq_offset __rseq_size'},
}
interpose_lib = static_library('interpose', 'interpose.cpp', dependencies: api_dep, pic: true)
shared_core = [core_libs, interpose_lib, plugins_lib, private_runtime_lib]
shared = {
  # now: no lazy binding inside malloc. nodelete: blocks and rseq descriptors outlive a dlclose.
  # no-symbolic: a program's own malloc or new must win in here too, whatever LDFLAGS says.
  'link_args': ['-Wl,-z,now', '-Wl,-z,nodelete', '-Wl,--gc-sections', '-Wl,--as-needed',
    cpp.get_supported_link_arguments('-Wl,-Bno-symbolic'),
    '-Wl,--wrap=__gxx_personality_v0,--wrap=__cxa_begin_catch,--wrap=__cxa_end_catch',
    '-Wl,--wrap=_ZSt9terminatev', '-l:libgcc.a',
    '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'],
  'link_depends': 'exports.map',
  'link_whole': program_runtime_lib,
  'soversion': '0',
}

hugeslab_so = shared_library('hugeslab',
  custom_target(output: 'sealed.o', input: [api_lib.extract_objects(release_src), shared_core],
    kwargs: seal_with_runtime),
  objects: api_lib.extract_objects('new.cpp'), install: true, kwargs: shared)

checked_args = [api_args, '-DHUGESLAB_CHECKED']
checked_lib = static_library('checked', api_src, 'checked/header.cpp', 'checked/quarantine.cpp',
  cpp_args: checked_args, dependencies: api_dep, pic: true, build_by_default: false)
# checked/blocks.cpp asks whose operator new the program has, so it must see the public one.
hugeslab_checked_so = shared_library('hugeslab-checked',
  custom_target(output: 'sealed-checked.o', input: [checked_lib, shared_core],
    kwargs: seal_with_runtime),
  'new.cpp', 'checked/blocks.cpp', cpp_args: checked_args, dependencies: api_dep,
  build_by_default: not meson.is_subproject(), install: not meson.is_subproject(), kwargs: shared)
