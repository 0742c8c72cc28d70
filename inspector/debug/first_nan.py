"""Find the first node after which a buffer holds a NaN or Inf that it did not hold before."""

from dataclasses import dataclass, field

import numpy as np

from ..driver import memory
from ..graphs.numbers import FLOATS, as_numbers, elements
from ..integrations.values import Array
from ..model import wording
from ..model.buffers import INPUT, OUTPUT, TEMPORARY
from ..model.mentions import describe_nodes
from ..model.nodes import READ, Node
from .saved_state import Checkpoint
from .stepping import Stepper
from .target import DebugTarget, Sliced

# A quiet NaN's lowest six bits are free for a payload in every format.
_QUIET_NAN = {"float16": 0x7E00, "bfloat16": 0x7FC0, "float32": 0x7FC0_0000, "float64": 0x7FF8 << 48}
# masked_fill, full and scalar_tensor give these names to the number that they fill with.
_FILL_VALUES = ("value", "fill_value", "s")
_EFFICIENT_ATTENTION = {"aten._scaled_dot_product_efficient_attention", "aten._efficient_attention_forward"}
_HALF_PRECISION_ATTENTION = {
    "aten._scaled_dot_product_flash_attention",
    "aten._scaled_dot_product_cudnn_attention",
    "aten._flash_attention_forward",
    "aten._flash_attention_forward_no_dropout_inplace",
    "aten._cudnn_attention_forward",
    "torch_attn._varlen_attn",
    "torch_attn._varlen_attn_out",
}


@dataclass
class NanSearch:
    """The result of First NaN."""

    node: int | None
    message: str
    not_restored: list[str] = field(default_factory=list)
    # The search is incomplete if the emulated device could not compute all of the graph.
    is_complete: bool = True

    def __repr__(self) -> str:
        return self.message


def find_nan(target: DebugTarget) -> Sliced[NanSearch]:
    target.checker.refuse_unsafe_launch()
    stepper = Stepper(target)
    yield from target.wait_for_all()
    search, saved = _Search(target, stepper), Checkpoint(target, runs_cell=False)
    try:
        with saved.restored_afterwards():
            node, message = yield from search.run()
    finally:
        stepper.release()
    return NanSearch(node, f"{message} {saved.outcome}", list(saved.outcome.left), not target.uncomputed())


class _Search:
    """A search that steps through the graph and compares each node's outputs before and after it runs."""

    def __init__(self, target: DebugTarget, stepper: Stepper) -> None:
        self._target, self._stepper = target, stepper
        self._seen: set[int] = set()
        self.held_inf: list[str] = []

    def run(self) -> Sliced[tuple[int | None, str]]:
        target, snapshot = self._target, self._target.snapshot
        given = self._inputs_with_nans()
        while (number := self._stepper.next) is not None:
            before = {index: self.prepare_buffer(index) for index in self.buffers_of(number, written=True)}
            yield from self._stepper.run_next()
            for index, data in before.items():
                if (new := self.new_non_finite(number, index, data)) and index not in target.uncomputed().buffers:
                    where = f"{describe_nodes(snapshot, [number])} put {new} into {snapshot.buffers[index].mention}"
                    runs = self._stepper.done.count(number)
                    when = f", in pass {runs:,} of its loop" if runs > 1 else ""
                    return number, f"First NaN or Inf: {where}{when}.{given}"
        return None, self._nothing_found()

    def _inputs_with_nans(self) -> str:
        """Name the inputs that hold a NaN before the first node runs, since no node is to blame for those."""
        snapshot = self._target.snapshot
        read = {use.buffer for node in snapshot.nodes for use in node["uses"] if use.certain and use.access == READ}
        names = []
        for index in sorted(read):
            if snapshot.buffers[index].role != INPUT or not self._is_readable_float(array := self._array(index)):
                continue
            if np.isnan(as_numbers(array, self._target.read(array))).any():
                names.append(snapshot.buffers[index].mention)
        return f" A NaN was already in {wording.listed(names)} before the replay." if names else ""

    def _is_readable_float(self, array: Array) -> bool:
        with self._target.on_device():
            return array.dtype in FLOATS and (array.on_host or memory.is_reachable(array.address))

    def _nothing_found(self) -> str:
        untyped = sum(buffer.dtype is None for buffer in self._target.snapshot.buffers)
        blind = f" Not searched, for want of a dtype: {wording.count(untyped, 'buffer')}." if untyped else ""
        if self.held_inf:
            blind += (
                f" An Inf was already in {wording.listed(self.held_inf)}; if a replay left it there, clear it first."
            )
        if uncomputed := self._target.uncomputed():
            limit = (
                f"the emulated device computes nothing for {uncomputed.mention}, and what depends on that was left out"
            )
            return f"The search is incomplete: {limit}. No other node made a new NaN or Inf.{blind}"
        return f"No node made a new NaN or Inf in this run.{blind}"

    def _array(self, index: int) -> Array:
        return self._stepper.relocated(self._target.dependencies.arrays[index])

    def buffers_of(self, number: int, written: bool) -> list[int]:
        node = self._target.snapshot.nodes[number]
        uses = [use for use in node["uses"] if use.certain and not (written and use.access == READ)]
        arrays = {use.buffer: self._array(use.buffer) for use in uses if not node["kind"].startswith("mem_")}
        return [index for index, array in arrays.items() if self._is_readable_float(array)]

    def prepare_buffer(self, index: int) -> bytearray:
        """Return a buffer's bytes, after removing leftovers of earlier replays that could hide a new NaN."""
        array = self._array(index)
        data = bytearray(self._target.read(array))
        is_first_use = index not in self._seen
        self._seen.add(index)
        if is_first_use and not np.isfinite(values := as_numbers(array, data)).all():
            bits = _bits(array, data)
            if self._target.snapshot.buffers[index].role in (TEMPORARY, OUTPUT):
                bits[~np.isfinite(values)] = 0
            else:
                if np.isinf(values).any():
                    self.held_inf.append(self._target.snapshot.buffers[index].mention)
                # The NaN may be a real input, so keep it, with a payload that no node would write.
                bits[np.isnan(values)] = _QUIET_NAN[array.dtype or ""] | 1 + index % 62
            self._target.write([(array, data)])
            # Read the bytes back, because shared memory is not written.
            return bytearray(self._target.read(array))
        return data

    def new_non_finite(self, number: int, index: int, before: bytearray) -> str | None:
        """Describe the NaNs or Infs that a node newly wrote to a buffer, or return None."""
        array = self._array(index)
        after = self._target.read(array)
        values = as_numbers(array, after)
        if np.isfinite(values).all():
            return None
        written = _bits(array, after) != _bits(array, before)
        if nans := int((written & np.isnan(values)).sum()):
            return wording.count(nans, "NaN")
        if _is_log_sum_exp(self._target.snapshot.nodes[number], array):
            return None
        counts = {infinity: int((written & (values == infinity)).sum()) for infinity in (np.inf, -np.inf)}
        new = sum(count for infinity, count in counts.items() if count and not self._is_given(number, index, infinity))
        return wording.count(new, "Inf") if new else None

    def _is_given(self, number: int, index: int, infinity: float) -> bool:
        """Tell whether the node was given the infinity, as when it fills or adds an attention mask."""
        if str(infinity) in map(self._target.snapshot.nodes[number].get("operands", {}).get, _FILL_VALUES):
            return True
        others = (self._array(other) for other in self.buffers_of(number, written=False) if other != index)
        return any((as_numbers(array, self._target.read(array)) == infinity).any() for array in others)


def _is_log_sum_exp(node: Node, array: Array) -> bool:
    """Tell whether the array is fused attention's float32 log-sum-exp, whose padding and masked rows are Inf."""
    if array.dtype != "float32":
        return False
    # Only efficient attention takes float32 inputs, and its result then has four dimensions.
    operator = node.get("operator")
    return operator in _HALF_PRECISION_ATTENTION or (operator in _EFFICIENT_ATTENTION and len(array.shape or ()) == 3)


def _bits(array: Array, data: bytes | bytearray) -> np.ndarray:
    values = elements(array, data)
    return values.view(f"u{values.itemsize}")
