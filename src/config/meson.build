# Header-only, because the allocator links this and needs only libc and the C++ runtime.
fmt_headers_dep = declare_dependency(
  compile_args: '-DFMT_HEADER_ONLY',
  dependencies: dependency('fmt', version: '>= 9').partial_dependency(includes: true))
toml_headers_dep = dependency('tomlplusplus').partial_dependency(includes: true)

config_sources = files('config.cpp', 'plan.cpp', 'text.cpp', 'values.cpp')
# It runs once, so it is built for size.
config_lib = static_library('config', config_sources,
  dependencies: [os_dep, fmt_headers_dep, toml_headers_dep], pic: true,
  override_options: ['optimization=s'])
config_dep = declare_dependency(link_with: config_lib, dependencies: os_dep)
