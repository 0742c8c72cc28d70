"""Finds everything that captured code reads, and which of those reads can affect the GPU's work.

`tracker` follows the code statement by statement. `peek` evaluates each statement just before Python does, without
running any of the user's code, and `log` records the values that it meets. Start reading at `tracker.py`.
"""
