"""The Python API: `LiveGraph`, `cgi.capture`, `cgi.adopt`, `cgi.watch`, `cgi.blockers` and `cgi.assert_safe`.

Start with `graph.py`, which documents `LiveGraph`. `device_graph.py` implements it for a graph on a device.
"""
