"""A live graph on the device: its record, its executable, and how it is checked, replayed, edited and updated.

Start with `graph_record.py`, which holds all that is known about one graph. `creation.py` makes a record, `checker.py`
checks it before a replay, `launcher.py` owns its executable, and `replay.py` launches that.
"""
