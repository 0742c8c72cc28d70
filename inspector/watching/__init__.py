"""Observes the graphs that others capture and replay, and checks each replay before its launch."""
