example_minimal = executable('minimal', 'minimal.c', dependencies: hugeslab_shared_dep,
  override_options: 'c_std=c11')

liburing_dep = dependency('liburing', version: '>= 2.1')
example_server = executable('sort_server', 'sort_server.cpp',
  dependencies: [hugeslab_shared_dep, liburing_dep, threads_dep],
  link_args: '-Wl,-z,now', override_options: 'cpp_std=gnu++17')

executable('take_over', 'take_over.c', dependencies: hugeslab_shared_dep)

dpdk_dep = dependency('libdpdk', required: false, include_type: 'system')
if dpdk_dep.found()
  executable('dpdk_feed', 'dpdk_feed.c', dependencies: [hugeslab_shared_dep, dpdk_dep])
endif
