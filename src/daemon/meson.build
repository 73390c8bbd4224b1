numa_dep = dependency('numa')

machine_lib = static_library('machine', 'machine.cpp',
  dependencies: [os_dep, numa_dep, dependency('hwloc', version: '>= 2.5')])
machine_dep = declare_dependency(link_with: machine_lib, dependencies: os_dep)
