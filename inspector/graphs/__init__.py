"""The life of a graph on the device: its kinds, its executable, checks, replay, update and release."""
