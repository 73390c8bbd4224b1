os_src = files('file.cpp', 'log.cpp', 'memory.cpp', 'rseq.cpp', 'topology.cpp')
os_src += files('fork_trap.cpp', 'gap.cpp', 'movable.cpp', 'threads.cpp', 'userfault.cpp')
os_src += files('host.cpp', 'host_cgroup.cpp', 'host_kernel.cpp', 'text.cpp')
os_lib = static_library('os', os_src, include_directories: src_inc, dependencies: no_lto_dep,
  pic: true)
os_dep = declare_dependency(link_with: os_lib, include_directories: src_inc,
  dependencies: no_lto_dep)
