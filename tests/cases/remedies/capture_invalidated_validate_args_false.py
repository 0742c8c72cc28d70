"""capture-invalidated: validate_args=False"""

import torch

from cases.remedies.helpers import number

x = number(2)
y = None


# %%
# %%cudagraph g --quiet --replay
y = torch.distributions.Normal(x, x, validate_args=BAD).log_prob(x)

# %%
right = abs(y.item() + 1.612) < 1e-3
