# needs: cupy
# Right: a host function runs at each replay, so what it reads is not frozen.
import cupy

counts = {"replays": 0}


def count(step):
    counts["replays"] += step


with cupy.cuda.Stream(non_blocking=True) as stream:
    stream.begin_capture()
    stream.launch_host_func(count, 1)
    graph = stream.end_capture()
    for _ in range(3):
        graph.launch()
        stream.synchronize()
print("RIGHT" if counts["replays"] == 3 else "WRONG")
