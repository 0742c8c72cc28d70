"""What a graph depends on (buffers, code and Python values), and what has become of that since its capture."""
