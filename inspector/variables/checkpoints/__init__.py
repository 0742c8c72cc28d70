"""Saves all the state that a cell can change, restores it, and checks that it is as before.

Start with saved.py. reach.py finds the state, python_state.py restores objects, and contents.py restores arrays.
"""
