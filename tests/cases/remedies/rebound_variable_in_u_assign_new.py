"""rebound-variable: as in u.assign(new)"""

import warp

u, v = warp.ones(4, device="cuda:0"), warp.zeros(4, device="cuda:0")
with warp.ScopedCapture("cuda:0") as captured:
    warp.copy(v, u)
if BAD:
    old, u = u, warp.full(4, 5.0, device="cuda:0")
else:
    typed(warp.full(4, 5.0, device="cuda:0"))
warp.capture_launch(captured.graph)
right = v.numpy()[0] == 5
