"""Render a snapshot or a watch as SVG, DOT, text or an offline page.

Start with `svg.py`, which draws one picture from the positions that `geometry.py` gets from Graphviz. `explorer.py`
holds a viewer's state, `export.py` chooses the output format, and static/ has the viewer itself.
"""
