"""The entry points: the Python API (`api`), the magics (`magic`), the command line (`cli`) and the pytest plugin.

Start with `api/graph.py`, which has `LiveGraph`. The other entry points are thin layers over the API.
"""
