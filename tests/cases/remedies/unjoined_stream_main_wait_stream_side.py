"""unjoined-stream: main.wait_stream(side)"""

import torch

from cases.remedies.helpers import number

x = number(2)
y = None
other = torch.cuda.Stream()

# %%
# %%cudagraph g --quiet --replay
other.wait_stream(main := torch.cuda.current_stream())
with torch.cuda.stream(other):
    y = x * 2
if not BAD:
    main.wait_stream(other)

# %%
right = y.item() == 4
