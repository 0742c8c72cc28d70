"""Saving all that a cell can change, putting it back, and checking that it is as before."""
