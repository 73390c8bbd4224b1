# -fno-plt: lazy binding reads the heap, which the child of a fork lacks at first.
threads_lib = static_library('threads', 'hold.cpp', 'interruption.cpp', 'sharing.cpp',
  dependencies: os_dep, pic: true, cpp_args: '-fno-plt')
