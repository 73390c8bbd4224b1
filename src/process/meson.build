# -fno-plt: lazy binding reads the heap, which the child of a fork lacks at first.
process_lib = static_library('process',
  'arena.cpp', 'arenas.cpp', 'backing.cpp', 'bootstrap.cpp', 'choice.cpp', 'environment.cpp',
  'holder.cpp', 'lock.cpp', 'membership.cpp', 'page_marks.cpp', 'placement.cpp', 'publish.cpp',
  'ranges.cpp', 'shape.cpp', 'trouble.cpp',
  dependencies: os_dep, pic: true, cpp_args: '-fno-plt')
