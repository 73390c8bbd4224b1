# name: [sources, dependencies]
unit_tests = {
}

foreach name, parts : unit_tests
  test(name, executable(name + '_test', parts[0], dependencies: [gtest_dep, parts[1]]),
    protocol: 'gtest', suite: 'unit', timeout: 300)
endforeach
