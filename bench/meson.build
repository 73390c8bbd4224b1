empty_calls = shared_library('empty', 'loads/empty.c')
thp_shim = shared_module('thp_shim', 'thp_shim.c')

harness_dep = declare_dependency(
  link_with: [empty_calls, static_library('harness', 'loads/host.cpp', 'loads/meter.cpp',
    dependencies: os_dep)],
  dependencies: [os_dep, threads_dep, dependency('CLI11'), dependency('nlohmann_json')])

# -fno-builtin-*: the compiler must not pair up or drop the calls that are being measured.
bench_loads = executable('loads',
  'loads/aging.cpp', 'loads/bursts.cpp', 'loads/entry_points.cpp', 'loads/growth.cpp',
  'loads/latency.cpp', 'loads/main.cpp', 'loads/structures.cpp', 'loads/throughput.cpp',
  cpp_args: ['-fno-builtin-malloc', '-fno-builtin-calloc', '-fno-builtin-realloc',
    '-fno-builtin-posix_memalign', '-fno-builtin-free', '-fsized-deallocation'],
  link_args: '-Wl,-z,now',
  override_options: 'optimization=2',
  dependencies: harness_dep)
busy_cores = executable('busy_cores', 'loads/busy_cores.cpp', override_options: 'optimization=2',
  dependencies: [harness_dep, report_dep, heap_dep])
executable('chase', 'loads/chase.cpp', include_directories: src_inc)
executable('fork_pause', 'fork_pause.cpp', dependencies: [hugeslab_shared_dep, threads_dep])

foreach name, arguments : {
  'compare': [],
  'memory': ['memory', '--output', meson.current_build_dir() / 'results-memory'],
}
  benchmark(name, find_program('/usr/bin/python3'),
    args: ['-B', files('compare.py'), '--build', meson.project_build_root(), arguments],
    depends: [bench_loads, busy_cores, thp_shim, hugeslab_so, hugeslabd, hugeslab_cli],
    verbose: true, timeout: 3600)
endforeach

api_loads = [
  executable('api_loads', 'loads/api.cpp', dependencies: hugeslab_shared_dep,
    cpp_args: ['-DWITH_HUGESLAB', '-fno-builtin-malloc', '-fno-builtin-free'],
    link_args: '-Wl,-z,now'),
  executable('api_loads_peer', 'loads/api.cpp', link_args: '-Wl,-z,now'),
]
benchmark('api', find_program('/usr/bin/python3'),
  args: ['-B', files('api.py'), '--build', meson.project_build_root()],
  depends: api_loads, verbose: true, timeout: 300)

executable('sharing', 'loads/sharing.cpp', dependencies: [harness_dep, hugeslab_shared_dep],
  cpp_args: '-fno-builtin-free', link_args: '-Wl,-z,now', override_options: 'optimization=2')
dpdk_dep = dependency('libdpdk', required: false, include_type: 'system')
if dpdk_dep.found()
  executable('dpdk_bursts', 'loads/dpdk_bursts.cpp', dependencies: [harness_dep, dpdk_dep])
endif
