"""attention's padding of infinity is no NaN"""

import torch

import cudagraph_inspector as cgi

q = torch.randn(1, 2, 10, 16).cuda()
attend = lambda: torch.ops.aten._scaled_dot_product_efficient_attention(q, q, q, None, True)
assert attend()[1][..., 10:].isinf().all(), "a GPU pads the log-sum-exp with infinity"
assert cgi.capture(lambda: attend()[0], warmup=1).find_nan() is None
