"""This folder is on the PYTHONPATH of a job's children, so it has nothing but their `sitecustomize`."""
