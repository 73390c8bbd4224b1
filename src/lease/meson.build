lease_lib = static_library('lease', 'client.cpp', 'instance.cpp', 'members.cpp', 'protocol.cpp',
  dependencies: os_dep, pic: true, override_options: ['optimization=s'])
lease_dep = declare_dependency(link_with: lease_lib, dependencies: os_dep)
