"""Debugging inside a graph. Long work is a generator of pauses, so that a button can show progress and stop it."""
