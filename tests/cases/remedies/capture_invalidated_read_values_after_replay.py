"""capture-invalidated: Read values after a replay"""

import warp

u = warp.ones(4, device="cuda:0")
with warp.ScopedCapture("cuda:0") as captured:
    u.fill_(5.0)
    if BAD:
        u.numpy()
warp.capture_launch(captured.graph)
right = u.numpy()[0] == 5
