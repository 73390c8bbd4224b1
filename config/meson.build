install_data('alerts.yml', 'container.toml', 'hugeslab.toml', 'prefork.toml', 'unprivileged.toml',
  install_dir: get_option('datadir') / 'doc/hugeslab/examples')
