os_src = files('file.cpp', 'log.cpp', 'memory.cpp', 'rseq.cpp', 'topology.cpp')
os_src += files('fork_trap.cpp', 'userfault.cpp')
os_lib = static_library('os', os_src, include_directories: src_inc, pic: true)
os_dep = declare_dependency(link_with: os_lib, include_directories: src_inc)
