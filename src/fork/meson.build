# -fno-plt: lazy binding reads the heap, which the child of a fork lacks at first.
fork_lib = static_library('fork',
  'attempt.cpp', 'clone.cpp', 'copy.cpp', 'grant.cpp', 'guard.cpp', 'handlers.cpp',
  'handover.cpp', 'turn.cpp', 'untrapped.cpp', 'vfork.cpp',
  dependencies: os_dep, pic: true, cpp_args: '-fno-plt')

# For the shared libraries only.
interpose_lib = static_library('interpose', 'interpose.cpp', include_directories: src_inc,
  dependencies: no_lto_dep, pic: true)
