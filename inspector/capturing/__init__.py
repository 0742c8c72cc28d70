"""Running a cell or a function under a capture of ours. `observe` does the looking."""
