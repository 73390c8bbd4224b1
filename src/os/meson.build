os_lib = static_library('os', 'file.cpp', 'topology.cpp', include_directories: src_inc, pic: true)
os_dep = declare_dependency(link_with: os_lib, include_directories: src_inc)
