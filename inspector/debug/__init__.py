"""The tools that debug inside a graph: Verify, Step, First NaN, Profile, Deep Validity and the blocker search.

Start with `debugger.py`, which has a method for each tool of a live graph. A tool works on a `DebugTarget`, and
restores the user's state with a `Checkpoint`. Long work is a generator that yields pauses, so that a button can show
progress and stop it.
"""
