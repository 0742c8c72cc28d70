"""warp: states are swapped an odd number of times"""

import warp as wp

from support import warp_kernels as k


class Simulation:
    def __init__(self):
        self.now, self.later = k.particles(4), k.particles(4)
        with wp.ScopedCapture() as capture:
            self.simulate()  # <- not-replayed `self.later.positions`
        self.graph = capture.graph

    def simulate(self):
        for _ in range(3 if BAD else 2):
            wp.launch(k.fall, 4, [self.now, self.later, wp.vec3(0, 0, -1), 1.0])
            self.now, self.later = self.later, self.now


simulation = Simulation()
for _ in range(2):
    wp.capture_launch(simulation.graph)
right = simulation.now.velocities.numpy()[0, 2] == (-6 if BAD else -4)
