"""Record the buffers, code and Python values that a graph depends on, and detect changes to them.

Start with `dependencies.py`, which combines the other files.
"""
