"""right: warp: a tape's forward and backward passes"""

import warp as wp

from support import warp_kernels as k

x, y, seed = wp.full(4, 3.0, requires_grad=True), wp.zeros(4, requires_grad=True), wp.ones(4)
with wp.ScopedCapture() as capture:
    with wp.Tape() as tape:
        wp.launch(k.square, 4, [x, y])
    tape.backward(grads={y: seed})
wp.capture_launch(capture.graph)
right = x.grad.numpy()[0] == 6
tape.zero()
wp.capture_launch(capture.graph)
