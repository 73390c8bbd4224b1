report_lib = static_library('report',
  'describe.cpp', 'description.cpp', 'memory.cpp', 'report.cpp', 'runs.cpp', 'totals.cpp',
  'version_1.cpp',
  dependencies: os_dep, pic: true, override_options: ['optimization=2'])
report_dep = declare_dependency(link_with: report_lib, dependencies: os_dep)
