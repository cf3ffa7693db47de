load_from:
  - python_module:
      module_name: tok_assets.definitions
      location_name: tok-assets
