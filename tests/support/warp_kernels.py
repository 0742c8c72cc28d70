"""All of the tests' Warp kernels, in one module, since each module takes seconds to compile."""

import warp as wp

wp.config.log_level = wp.LOG_WARNING


@wp.struct
class Particles:
    positions: wp.array(dtype=wp.vec3)
    velocities: wp.array(dtype=wp.vec3)


@wp.kernel
def fall(before: Particles, after: Particles, gravity: wp.vec3, dt: float):
    i = wp.tid()
    after.velocities[i] = before.velocities[i] + gravity * dt
    after.positions[i] = before.positions[i] + after.velocities[i] * dt


@wp.kernel
def add(before: wp.array(dtype=float), after: wp.array(dtype=float), amount: float):
    after[wp.tid()] = before[wp.tid()] + amount


@wp.kernel
def square(x: wp.array(dtype=float), y: wp.array(dtype=float)):
    y[wp.tid()] = x[wp.tid()] * x[wp.tid()]


@wp.kernel
def root(x: wp.array(dtype=float), y: wp.array(dtype=float)):
    y[wp.tid()] = wp.sqrt(x[wp.tid()])


@wp.kernel
def count_down(left: wp.array(dtype=int)):
    left[0] = left[0] - 1


@wp.kernel
def write_at(x: wp.array(dtype=float), index: int):
    x[index] = 1.0


@wp.kernel
def first_height(systems: wp.array(dtype=Particles), height: wp.array(dtype=float)):
    height[0] = systems[0].positions[0][2]


@wp.kernel
def block_sum(x: wp.array(dtype=float), total: wp.array(dtype=float)):
    value = x[wp.tid()]
    wp.tile_atomic_add(total, wp.tile_sum(wp.tile(value)))


def particles(count):
    state = Particles()
    state.positions, state.velocities = wp.zeros(count, dtype=wp.vec3), wp.zeros(count, dtype=wp.vec3)
    return state


@wp.kernel
def follow(addresses: wp.array(dtype=wp.uint64), out: wp.array(dtype=float)):
    out[0] = wp.array(ptr=addresses[0], shape=(1,), dtype=float)[0]


@wp.func_native("left.data[0] -= __popc(1);")
def _cuda_only(left: wp.array(dtype=int)): ...


@wp.kernel(module="unique", enable_backward=False)
def count_down_in_cuda(left: wp.array(dtype=int)):
    _cuda_only(left)
