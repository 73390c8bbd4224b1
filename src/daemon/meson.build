# The command links this, and must stay clear of libnuma: its constructor calls set_mempolicy, which
# hardened units punish with death.
machine_lib = static_library('machine', 'machine.cpp',
  dependencies: [os_dep, dependency('hwloc', version: '>= 2.5')])
machine_dep = declare_dependency(link_with: machine_lib, dependencies: os_dep)

# Its time goes into the kernel's zeroing of pages, so it is built for size.
daemon_deps = [config_dep, lease_dep, machine_dep, threads_dep, dependency('numa'),
  dependency('fmt', version: '>= 9'), dependency('libsystemd', version: '>= 246')]
daemon_lib = static_library('daemon',
  'access.cpp', 'catalog.cpp', 'inventory.cpp', 'lessee.cpp', 'listener.cpp', 'log.cpp', 'loop.cpp',
  'pool.cpp', 'records.cpp', 'refill.cpp', 'server.cpp', 'service.cpp', 'shared.cpp', 'slot.cpp',
  'supervisor.cpp',
  link_with: [process_lib, heap_lib], dependencies: daemon_deps, override_options: ['optimization=s'])
daemon_dep = declare_dependency(link_with: daemon_lib, dependencies: daemon_deps)

hugeslabd = executable('hugeslabd', 'main.cpp', dependencies: [daemon_dep, dependency('CLI11')],
  override_options: ['optimization=s'], install: true)
