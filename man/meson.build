scdoc = find_program('scdoc', required: false)

pages = [
  'hugeslab.1',
  'hugeslab.3',
  'hugeslab.toml.5',
  'hugeslabd.8',
]

if scdoc.found()
  foreach page : pages
    custom_target(page, input: page + '.scd', output: page,
      command: scdoc, feed: true, capture: true,
      install: true, install_dir: get_option('mandir') / 'man' + page.split('.')[-1])
  endforeach
else
  warning('scdoc is missing, so the man pages will not be built.')
endif
