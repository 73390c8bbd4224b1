# Ordinary programs that the system tests run on hugeslab. They do not link it.
# -fno-builtin keeps the compiler from removing the calls under test.
foreach source : [
  'family.c',
  'fill.c',
  'glibc_names.c',
  'habits.c',
  'jemalloc_names.c',
  'misuse.cpp',
  'new_forms.cpp',
  'no_kernel.c',
  'no_misuse.cpp',
  'sandbox.c',
  'stamping.c',
  'tenant.c',
  'placement.c',
  'vforking.c',
]
  executable(source.split('.')[0], source, dependencies: threads_dep,
    c_args: '-fno-builtin', cpp_args: ['-fno-builtin', '-fsized-deallocation'])
endforeach

executable('new_forms_replaced', 'new_forms.cpp',
  cpp_args: ['-DREPLACED', '-fno-builtin', '-fsized-deallocation', '-fno-inline',
    cpp.get_supported_arguments('-Wno-sized-deallocation', '-Wno-mismatched-new-delete')])
shared_module('early', 'early.c', c_args: '-fno-builtin')
