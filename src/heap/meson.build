heap_src = files('free_map.cpp', 'fronts.cpp', 'full.cpp', 'growth.cpp', 'heap.cpp', 'node.cpp',
  'runs.cpp', 'seats.cpp', 'space.cpp', 'validate.cpp', 'zone.cpp')
heap_lib = static_library('heap', heap_src, dependencies: os_dep, pic: true)
heap_dep = declare_dependency(link_with: heap_lib, dependencies: os_dep)
