report_lib = static_library('report',
  'insides.cpp', 'memory.cpp', 'report.cpp', 'totals.cpp',
  dependencies: os_dep, pic: true, override_options: ['optimization=2'])
report_dep = declare_dependency(link_with: report_lib, dependencies: heap_dep)
