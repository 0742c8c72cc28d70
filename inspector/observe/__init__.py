"""Seeing a capture, whoever began it: its lines, operators and variables. Nothing here runs the user's code."""
