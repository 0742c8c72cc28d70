"""The notebook panel. static/ connects it to the viewer in render/static, which the exported page shares."""
