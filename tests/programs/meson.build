# Each source here is an ordinary program that the system tests run on hugeslab, without linking it.
# -fno-builtin keeps the compiler from removing the calls under test.
linking = ['api.c', 'api_cpp.cpp', 'api_threads.c', 'cancelled.c', 'foreign_marks.c', 'sharer.c']
foreach source : run_command('ls', meson.current_source_dir(), check: true).stdout().split()
  if source.split('.')[-1] not in ['c', 'cpp'] or source in linking or source == 'early.c'
    continue
  endif
  executable(source.split('.')[0], source, dependencies: threads_dep,
    c_args: '-fno-builtin', cpp_args: ['-fno-builtin', '-fsized-deallocation'])
endforeach

executable('new_forms_replaced', 'new_forms.cpp',
  cpp_args: ['-DREPLACED', '-fno-builtin', '-fsized-deallocation', '-fno-inline',
    cpp.get_supported_arguments('-Wno-sized-deallocation', '-Wno-mismatched-new-delete')])
shared_module('early', 'early.c', c_args: '-fno-builtin')

# These link it, under the oldest standards that its headers promise.
foreach source : linking
  executable(source.split('.')[0], source, dependencies: [hugeslab_shared_dep, threads_dep],
    c_args: '-fno-builtin', link_args: '-Wl,-z,now',
    override_options: ['c_std=c11', 'cpp_std=c++17', 'warning_level=3', 'optimization=1'])
endforeach
foreach name : ['fork_waits', 'fork_ways']
  executable(name + '_static', name + '.c', c_args: ['-fno-builtin', '-DSTATIC'],
    link_with: hugeslab_a, link_args: ['-static', static_link_args], link_language: 'cpp')
endforeach

# Each way in which a program or a plug-in comes by its C++ runtime.
executable('failing_new_replaced', 'failing_new.cpp',
  cpp_args: ['-DREPLACED', '-fno-builtin', '-fno-inline', '-fno-sized-deallocation'])
failing_new = static_library('failing_new', 'failing_new.cpp', cpp_args: '-fno-builtin', pic: true)
foreach name, flags : {
  'static_runtime': ['-static-libstdc++'],
  'static_unwinder': ['-static-libstdc++', '-static-libgcc'],
  'hidden_runtime': ['-static-libstdc++', '-Wl,--exclude-libs,ALL'],
}
  executable('failing_new_' + name, link_whole: failing_new, link_with: hugeslab_so,
    link_args: flags)
endforeach
shared_library('plugin', link_whole: failing_new)
shared_library('plugin_static_runtime', link_whole: failing_new, link_args: '-static-libstdc++')
