"""capture-invalidated: Call torch.linalg.solve_ex"""

import torch

y = None
box, values = 2 * torch.eye(3, device="cuda"), torch.ones(3, device="cuda")

# %%
# %%cudagraph g --quiet --replay
y = torch.linalg.solve(box, values) if BAD else torch.linalg.solve_ex(box, values).result

# %%
right = y.tolist() == [0.5] * 3
