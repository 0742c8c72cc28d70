"""Inspects the user's Python variables: which ones some code uses, and which objects and arrays they refer to.

Start with scope.py (the captured code and its variables) and scan.py (the search for arrays). reads/ records what the
captured code reads, and guards.py checks before each replay that those values are unchanged. checkpoints/ saves and
restores the state that a rerun changes.
"""
