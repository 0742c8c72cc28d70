"""Triton reads a kernel's source from its file."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def arithmetic(a_pointer, b_pointer, out):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None]
    a, b = tl.load(a_pointer + at), tl.load(b_pointer + at, mask=at >= 0, other=1.0)
    tl.store(out + at, a + b)
    tl.store(out + 256 + at, tl.where(a < b, -a, tl.abs(b)) * 1.5)
    tl.store(out + 512 + at, tl.div_rn(a.to(tl.float32), 3.0))
    tl.store(out + 768 + at, (a * 8).to(tl.int32))
    tl.store(out + 1024 + at, (a.to(tl.uint16, bitcast=True) ^ 0x8000).to(a.dtype, bitcast=True))
    tl.store(out + 1280 + at, tl.dot(a, b))
    tl.store(out + 1536 + at, tl.cumsum(a, 1))


@triton.jit
def convert(source, target):
    tl.store(target + tl.arange(0, 8), tl.load(source + tl.arange(0, 8)).to(target.dtype.element_ty))


@triton.jit
def add_by_parity(values, totals):
    tl.atomic_add(totals + tl.arange(0, 8) % 2, tl.load(values + tl.arange(0, 8)))


@triton.jit
def _select(a, b):
    return tl.where(tl.abs(a) > tl.abs(b), a, b)


@triton.jit
def _branch(a, b):
    if tl.abs(a) > tl.abs(b):
        b = a
    return b


@triton.jit
def largest_magnitudes(values, out):
    block = tl.load(values + tl.arange(0, 4)[:, None] * 8 + tl.arange(0, 8)[None])
    tl.store(out + tl.arange(0, 4), tl.reduce(block, 1, _select))
    tl.store(out + 4 + tl.arange(0, 4), tl.reduce(block, 1, _branch))


@triton.jit
def logic(out):
    at = tl.arange(0, 8)
    chosen = (at > 1 and not at % 2 < 1) or at == 0
    tl.store(out + at, chosen)


@triton.autotune([triton.Config({"SIZE": size}) for size in (8, 16)], key=[])
@triton.jit
def tuned_double(source, target, SIZE: tl.constexpr):
    tl.store(target + tl.arange(0, SIZE), tl.load(source + tl.arange(0, SIZE)) * 2)


@triton.jit
def copy(source, target, SIZE: tl.constexpr):
    offsets = tl.arange(0, SIZE)
    places = target + offsets
    tl.store(places, tl.load(source + offsets))


@triton.jit
def add_neighbour(values, arrived):
    """Each program reads what the next one wrote, after a barrier across the grid."""
    own, count = tl.program_id(0), tl.num_programs(0)
    tl.store(values + own, own + 1)
    tl.atomic_add(arrived, 1)
    while tl.atomic_add(arrived, 0) < count:
        pass
    tl.store(values + count + tl.program_id(0), tl.load(values + (own + 1) % count))


@triton.jit
def count_down(out, start, stop):
    for index in tl.range(start, stop, step=-1):
        tl.store(out + (index - stop - 1), index.to(tl.int64) * 2)
    for place in tl.static_range(1):
        tl.store(out + 2 + tl.arange(place, 1), -1)


@triton.jit
def _put(target, source):
    tl.store(target, tl.load(source))


@triton.jit
def copy_through_helper(source, target):
    tl.extra.cuda.gdc_wait()
    _put(target, source=source)
    tl.extra.cuda.gdc_launch_dependents()


@triton.jit
def copy_several(sources, targets, offsets, SCALES: tl.constexpr):
    for at in tl.static_range(len(SCALES)):
        tl.store(targets[at], tl.load(sources[at] + offsets[at][0]) * SCALES[at])


@triton.jit
def square(values, out, is_known: tl.constexpr):
    loaded = tl.load(values + tl.arange(0, 8))
    tl.store(out + tl.arange(0, 8), libdevice.mul_rn(loaded, loaded) if is_known else libdevice.mul_rz(loaded, loaded))
