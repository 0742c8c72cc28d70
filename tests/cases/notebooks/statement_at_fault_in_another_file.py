"""the statement at fault is in another file"""

import pathlib
import sys
import tempfile

import torch

from cases.notebooks.helpers import names, said

x = torch.randn(8, 16).cuda()
folder = tempfile.mkdtemp()
sys.path.insert(0, folder)
pathlib.Path(folder, "layers.py").write_text("import torch\ndef forward(t):\n    h = t * 2\n    torch.cuda.synchronize()\n    return h\n")
import layers

# %%
# %%cudagraph g --quiet
y = layers.forward(x)

# %%
names(said(error), "layers.py:4")
