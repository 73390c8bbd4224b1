# The reader's side of the statistics, which the command links without the rest.
report_lib = static_library('report', 'report.cpp', dependencies: os_dep, pic: true,
  override_options: ['optimization=s'])
report_dep = declare_dependency(link_with: report_lib, dependencies: os_dep)

process_src = files('arena.cpp', 'arenas.cpp', 'bootstrap.cpp', 'choice.cpp', 'publish.cpp',
  'startup.cpp', 'vfork.cpp')
process_src += files('fork/attempt.cpp', 'fork/copy.cpp', 'fork/handlers.cpp',
  'fork/handover.cpp', 'fork/orphans.cpp')
# -fno-plt: lazy binding reads the heap, which the child of a fork lacks at first.
process_lib = static_library('process', process_src, dependencies: os_dep, pic: true,
  cpp_args: '-fno-plt')

# For the shared libraries only.
interpose_lib = static_library('interpose', 'fork/interpose.cpp', include_directories: src_inc,
  pic: true)
