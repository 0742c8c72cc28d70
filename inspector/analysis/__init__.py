"""Functions of a snapshot: folding, the order of its nodes, diffs and update prediction."""
