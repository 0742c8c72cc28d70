"""frozen-value: Press Exec update"""

from cases.remedies.helpers import number

x = number(2)
y = None
rate = 2.0

# %%
# %%cudagraph g --quiet
y = x * rate

# %%
rate = 3.0
if not BAD:
    g.update()
g.replay()
right = y.item() == 6
