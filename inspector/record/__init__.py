"""The one record of a graph, however it came, and the one checker that reads it."""
