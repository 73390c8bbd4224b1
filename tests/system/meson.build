# One at a time: they share the kernel's pool.
foreach name : [
  'checked',
  'compat',
  'doctor',
  'run',
  'size',
  'status',
  'api',
  'daemon',
  'drop_in',
  'examples',
  'fork',
  'hosts',
  'linking',
  'promises',
  'redis',
  'daemon_access',
  'daemon_kills',
  'leases',
  'soak',
  'real_programs',
]
  test(name, pytest[0],
    args: [pytest[1], pytest[2], pytest[3], files('test_' + name + '.py'),
           '--junitxml', meson.current_build_dir() / name + '.xml'],
    env: {'HUGESLAB_BUILD': meson.project_build_root()},
    suite: 'system', is_parallel: false, timeout: 900)
endforeach
