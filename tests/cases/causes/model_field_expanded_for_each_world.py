# says: friction
# needs: warp
# Domain randomisation replaces a model's shared array with one for each world, after the step was captured (mjlab#31).
import sys
import types

import warp as wp

FIXED = "fixed" in sys.argv


@wp.kernel
def slow_down(speed: wp.array(dtype=float), friction: wp.array(dtype=float)):
    world = wp.tid()
    speed[world] -= friction[world % friction.shape[0]]


def capture():
    with wp.ScopedCapture() as scope:
        wp.launch(slow_down, dim=2, inputs=[speed, model.friction])  # <-
    return scope.graph


with wp.ScopedDevice("cuda:0"):
    model, speed = types.SimpleNamespace(friction=wp.ones(1)), wp.zeros(2)
    defaults, graph = {"friction": model.friction}, capture()  # <-
    for field in defaults:
        setattr(model, field, wp.array([2.0, 3.0], dtype=float))  # <-
    if FIXED:
        graph = capture()
    wp.capture_launch(graph)  # <-
    print("RIGHT" if speed.numpy().tolist() == [-2, -3] else "WRONG")
