load_from:
  - python_file:
      relative_path: examples/shop/definitions.py
      location_name: shop
