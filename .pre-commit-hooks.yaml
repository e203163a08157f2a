- id: transpile-check
  name: transpile check
  description: List slow loops and the hazards of graph mode in MindSpore and TensorFlow code, and faults in Lite's files
  entry: transpile check --force-exclude
  language: python
  files: \.(py|ipynb|cfg|ini|config|conf)$
  require_serial: true

- id: transpile
  name: transpile
  description: Rewrite eager MindSpore and TensorFlow functions as graphs that compile fast
  entry: transpile --in-place --force-exclude
  language: python
  types: [python]
  require_serial: true
