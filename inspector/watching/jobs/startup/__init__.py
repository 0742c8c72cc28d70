"""This folder goes on the PYTHONPATH of a job's children, so it holds only `sitecustomize.py`."""
