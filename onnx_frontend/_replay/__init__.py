"""A planned graph as a Python function, with its feeds and outputs."""
