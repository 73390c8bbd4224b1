# The command finds the library relative to itself, so a prefix can be moved.
bin_to_lib = run_command('realpath', '--canonicalize-missing', '--no-symlinks',
  '--relative-to', get_option('prefix') / get_option('bindir'),
  get_option('prefix') / get_option('libdir'), check: true).stdout().strip()

cli_deps = [config_dep, lease_dep, report_dep, dependency('CLI11'), dependency('fmt')]
cli_lib = static_library('cli', 'common/text.cpp', 'inspect/inspect.cpp', 'inspect/procfs.cpp',
  dependencies: cli_deps, override_options: ['optimization=s'])

cpp.has_header('boost/math/distributions/students_t.hpp', required: true)

# First what several commands share, then each command.
hugeslab_cli = executable('hugeslab',
  'main.cpp', 'common/command_line.cpp',
  'launch/launch.cpp', 'launch/program.cpp',
  'inspect/workers.cpp',
  'review/findings.cpp', 'review/health.cpp', 'review/host.cpp',

  'check/check.cpp',
  'compare/compare.cpp', 'compare/contenders.cpp', 'compare/family.cpp', 'compare/html.cpp',
  'compare/job.cpp', 'compare/json.cpp', 'compare/loader.cpp', 'compare/metric.cpp',
  'compare/progress.cpp', 'compare/results.cpp', 'compare/runner.cpp', 'compare/statistics.cpp',
  'compare/table.cpp', 'compare/watch.cpp',
  'doctor/doctor.cpp',
  'metrics/metrics.cpp',
  'profile/command.cpp',
  'run/run.cpp',
  'size/draft.cpp', 'size/proposal.cpp', 'size/size.cpp', 'size/trial.cpp',
  'size/workload.cpp',
  'status/json.cpp', 'status/screen.cpp', 'status/status.cpp', 'status/views.cpp',
  cpp_args: '-DHUGESLAB_BIN_TO_LIB="@0@"'.format(bin_to_lib),
  link_with: cli_lib,
  dependencies: [cli_deps, machine_dep, toml_headers_dep, dependency('nlohmann_json')],
  override_options: ['optimization=s'],
  install: true)

subdir('profile')

install_data('completion.bash', rename: 'hugeslab',
  install_dir: get_option('datadir') / 'bash-completion/completions')
