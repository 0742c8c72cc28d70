"""Name the addresses in a graph, from the variables, the libraries and the driver. Start with `naming.py`."""
