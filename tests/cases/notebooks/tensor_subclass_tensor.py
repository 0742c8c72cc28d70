"""a tensor subclass is a tensor"""

import torch

import cudagraph_inspector as cgi
from cases.notebooks.helpers import names, said


class Image(torch.Tensor):
    pass


image = torch.ones(256).cuda().as_subclass(Image)
g = cgi.capture(lambda: image * 2, replay=1)
image = torch.zeros(256).cuda().as_subclass(Image)
names(said(g), "rebound-variable", "image")
