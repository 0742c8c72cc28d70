"""The notebook panel, which is plain data inside one anywidget.

Start with `panel.py`. `buttons.py` lists every button, `live_panel.py` follows a live graph, and `widget.py` talks to
the browser. static/ connects the panel to the viewer in render/static, which the exported page shares.
"""
