"""The plain data that the other packages share. Nothing here calls the driver.

Start with snapshot.py (one graph) and nodes.py (its nodes). facts.py has what is observed about a live graph, and
findings.py what the rules report. events.py, shadow.py and trace.py describe a watched run. formats/ reads and writes
files.
"""
