# -fno-plt: lazy binding reads the heap, which the child of a fork lacks at first.
fork_lib = static_library('fork',
  'attempt.cpp', 'copy.cpp', 'grant.cpp', 'guard.cpp', 'handlers.cpp', 'handover.cpp',
  'pause.cpp', 'turn.cpp',
  dependencies: os_dep, pic: true, cpp_args: '-fno-plt')
