"""right: warp: a simulation with temporaries, views, a loop and a second graph"""

import warp as wp

from support import warp_kernels as k

state, spare, steps = k.particles(4), k.particles(4), wp.zeros(1, dtype=int)
heights = wp.zeros(8)


def substep():
    wp.launch(k.fall, 4, [state, spare, wp.vec3(0, 0, -1), 1.0])
    wp.copy(state.positions, spare.positions)
    wp.copy(state.velocities, spare.velocities)
    wp.launch(k.count_down, 1, [steps])


with wp.ScopedCapture() as frame:
    scratch = wp.ones(4)
    wp.launch(k.add, 4, [wp.full(4, 2.0), scratch, 1.0])
    steps.fill_(3)
    wp.capture_while(steps, substep)
with wp.ScopedCapture() as report:
    wp.launch(k.add, 4, [scratch, heights[4:], 1.0])
for _ in range(2):
    wp.capture_launch(frame.graph)
    wp.capture_launch(report.graph)
right = state.positions.numpy()[0, 2] == -21 and heights.numpy().tolist() == [0] * 4 + [4] * 4
