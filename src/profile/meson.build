# One object of unwind.cpp and libgcc's unwinder, in which only our two functions are global.
unwind_lib = static_library('unwind', 'unwind.cpp', include_directories: src_inc, pic: true,
  dependencies: no_lto_dep, cpp_args: ['-fno-exceptions', '-fasynchronous-unwind-tables'])
unwinder_linked = custom_target(input: unwind_lib, output: 'unwinder-linked.o',
  command: [cpp.cmd_array(), '-r', '-nostdlib', '-o', '@OUTPUT@', '-Wl,--force-group-allocation',
    '-Wl,--wrap=_Unwind_Find_FDE',
    '-Wl,--undefined=hugeslab_unwind', '@INPUT@', '-lgcc_eh'])
unwinder = custom_target(input: unwinder_linked, output: 'unwinder.o',
  command: [find_program('objcopy'), '--keep-global-symbol=hugeslab_unwind',
    '--keep-global-symbol=hugeslab_prepare_unwinding',
    '@INPUT@', '@OUTPUT@'])

profile_lib = static_library('profile', 'dump.cpp', 'exported.cpp', 'sampler.cpp', 'tables.cpp',
  unwinder, include_directories: src_inc, dependencies: no_lto_dep, pic: true)

profile_reader_lib = static_library('profile_reader', 'reader.cpp', dependencies: os_dep)
profile_reader_dep = declare_dependency(link_with: profile_reader_lib, dependencies: os_dep)
