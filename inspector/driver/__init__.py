"""Wrappers around the CUDA driver API. This is the only package that imports cuda.bindings.

Handles go in and out as plain integers. Start with api.py, which checks each call, and then walk.py, which reads a
CUgraph into the model.
"""
