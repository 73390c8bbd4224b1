# name: [sources, dependencies]
unit_tests = {
  'config': [files('config_test.cpp'), config_dep],
  'lease': [files('lease_test.cpp'), [config_dep, lease_dep, machine_dep]],
}

foreach name, parts : unit_tests
  test(name, executable(name + '_test', parts[0], dependencies: [gtest_dep, parts[1]]),
    protocol: 'gtest', suite: 'unit', timeout: 300)
endforeach
