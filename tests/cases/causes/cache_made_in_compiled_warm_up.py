# says: overwr
# A compiled model makes its cache in the first call, so the cache lies in the graphs' pool (pytorch#177854).
import sys

import torch

FIXED = "fixed" in sys.argv


class Decoder(torch.nn.Module):
    cache = None

    def forward(self, x):
        if self.cache is None:
            self.cache = torch.ones_like(x)  # <-
        self.cache += x  # <-
        return self.cache * 2


model, x = Decoder(), torch.ones(4, device="cuda")
if FIXED:
    model.cache = torch.ones_like(x)
    torch._dynamo.mark_static_address(model.cache)
step = torch.compile(model, mode="reduce-overhead")
with torch.no_grad():
    for _ in range(4):
        y = step(x)  # <-
print("RIGHT" if y[0] == 10 else "WRONG")
