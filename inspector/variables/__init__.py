"""The user's Python names: which ones some code uses, and what they lead to."""
