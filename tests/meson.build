# Google Test covers the layers one by one; pytest drives the built products from outside.
gtest_dep = [dependency('gtest', main: true), dependency('gmock')]
pytest = [find_program('/usr/bin/python3'), '-B', '-m', 'pytest']

subdir('programs')
subdir('unit')
subdir('models')
subdir('fuzz')
subdir('system')
subdir('guest')
subdir('arm64')

# For daily work: some tests of the other suites, from every layer. A whole run leaves it out.
test('quick_heap', heap_programs['heap'], env: {'RC_PARAMS': 'seed=1'}, protocol: 'gtest',
  suite: 'quick', timeout: 300)
quick_tests = []
foreach line : import('fs').read('system/quick.txt').split('\n')
  quick_tests += line.startswith('test_') ? [meson.current_source_dir() / 'system' / line] : []
endforeach
test('quick_system', pytest[0],
  args: [pytest[1], pytest[2], pytest[3], quick_tests,
         '--junitxml', meson.current_build_dir() / 'quick.xml'],
  env: {'HUGESLAB_BUILD': meson.project_build_root()},
  suite: 'quick', is_parallel: false, timeout: 600)
