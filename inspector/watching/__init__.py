"""Observe the graphs that a program captures and replays itself, and check each replay before its launch.

Start with `watcher.py`, which connects the parts, and then `hub.py`, which has the state that they share.
"""
