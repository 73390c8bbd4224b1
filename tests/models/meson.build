test('models', pytest[0],
  args: [pytest[1], pytest[2], pytest[3], files('test_models.py'),
         '--junitxml', meson.current_build_dir() / 'models.xml'],
  suite: 'models', timeout: 600)
