# Ordinary programs that the system tests run on hugeslab. They do not link it.
# -fno-builtin keeps the compiler from removing the calls under test.
foreach source : [
]
  executable(source.split('.')[0], source, dependencies: threads_dep,
    c_args: '-fno-builtin', cpp_args: '-fno-builtin')
endforeach
