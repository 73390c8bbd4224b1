# name: [sources, dependencies]
unit_tests = {
  'config': [files('config_test.cpp'), config_dep],
  'gap': [files('gap_test.cpp'), os_dep],
  'lease': [files('lease_test.cpp'), [config_dep, lease_dep, machine_dep]],
  'statistics': [files('statistics_test.cpp', '../../src/cli/compare/statistics.cpp'), os_dep],
  'rseq': [files('rseq_test.cpp'), os_dep],
}

foreach name, parts : unit_tests
  test(name, executable(name + '_test', parts[0], dependencies: [gtest_dep, parts[1]]),
    protocol: 'gtest', suite: 'unit', timeout: 900)
endforeach

# The heap's tests run three times: on the library's own objects, and on sanitized builds of them.
# Only TSan needs the tests themselves compiled again.
heap_test_deps = [gtest_dep, threads_dep, report_dep, cpp.find_library('rapidcheck')]
heap_test_options = ['optimization=1', 'unity_size=100']
heap_tests = static_library('heap_tests',
  'heap_caches_test.cpp', 'heap_classes_test.cpp', 'heap_damage_test.cpp', 'heap_growth_test.cpp',
  'heap_large_test.cpp', 'heap_sequences_test.cpp', 'heap_shapes_test.cpp', 'heap_sharing_test.cpp',
  'heap_threads_test.cpp',
  include_directories: src_inc, dependencies: heap_test_deps,
  override_options: heap_test_options + 'unity=on')
heap_programs = {
  'heap': executable('heap_test', link_whole: heap_tests, dependencies: [heap_test_deps, heap_dep]),
}
foreach name, parts : {
  'heap_asan': ['address,undefined', [], heap_tests],
  'heap_tsan': ['thread', 'heap_threads_test.cpp', []],
}
  flags = ['-fsanitize=' + parts[0], '-fno-sanitize-recover=all', '-g1', '-DHUGESLAB_DEBUG']
  sanitized = static_library(name, heap_src, os_src, include_directories: src_inc, cpp_args: flags,
    override_options: heap_test_options + 'unity=on')
  heap_programs += {name: executable(name + '_test', parts[1], link_whole: [sanitized, parts[2]],
    include_directories: src_inc, dependencies: heap_test_deps, cpp_args: flags, link_args: flags,
    override_options: heap_test_options)}
endforeach
foreach name, program : heap_programs
  test(name, program, env: {'RC_PARAMS': 'seed=1 max_success=100 max_size=300'},
    protocol: 'gtest', suite: 'unit', timeout: 900)
endforeach

# Too long to run under the sanitizers.
test('heap_aging', executable('heap_aging_test', 'heap_aging_test.cpp',
  dependencies: [heap_test_deps, heap_dep], override_options: heap_test_options),
  protocol: 'gtest', suite: 'unit', timeout: 900)

# Run by tests/system/test_soak.py and test_shared.py, which have the arenas.
executable('heap_soak', 'heap_soak.cpp', link_whole: [api_lib, core_libs], cpp_args: '-fno-builtin',
  include_directories: src_inc, dependencies: threads_dep, override_options: heap_test_options)
executable('shared_kills', 'shared_kills.cpp', link_whole: [api_lib, core_libs],
  cpp_args: '-fno-builtin', dependencies: [api_dep, threads_dep], override_options: heap_test_options)

# Run by tests/system/test_promises.py: a program that replaces some forms, linked with each library.
foreach name, library : {'shared': hugeslab_so, 'static': hugeslab_a}
  executable('new_forms_' + name, '../programs/new_forms.cpp', link_with: library,
    link_args: name == 'static' ? static_link_args : [],
    cpp_args: ['-DREPLACED', '-fno-builtin', '-fsized-deallocation', '-fno-inline',
      cpp.get_supported_arguments('-Wno-sized-deallocation', '-Wno-mismatched-new-delete')])
endforeach
