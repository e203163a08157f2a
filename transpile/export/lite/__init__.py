"""MindSpore Lite's configuration files. `transpile.lite` is the public way in."""
