"""Find the arguments of a node that can be edited, with their names and types."""

import ast
import contextlib
import functools
import math
import numbers
import sys
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..errors import OptionError
from ..integrations.scalar_operands import encode, scalar_places
from ..model.arguments import as_float, dtype_of, is_pointer, may_be_address
from ..model.nodes import Node, Parameter, is_unread, parameter_of
from .edits import Patch, ValueChange
from .graph_record import GraphRecord
from .values import operator_nodes, written_by

# Triton compiles a kernel anew for an integer that is not a multiple of this.
_TRITON_DIVISOR = 16


class Editable(NamedTuple):
    """An editable scalar argument of the node, or of the operator, that `nodes` lists.

    `captured` is its value at the capture. If `is_typed` is false, `dtype` is a guess from the bytes. `patches` maps a
    new value to the new argument bytes of each kernel.
    """

    name: str
    dtype: str
    captured: float
    nodes: tuple[int, ...]
    patches: Callable[[float], dict[int, Patch]] = lambda value: {}
    position: int | None = None
    is_typed: bool = True
    allowed: range | None = None

    @property
    def key(self) -> Hashable:
        return self.nodes, self.name

    def now(self, record: GraphRecord) -> float:
        edit = record.edits.in_force.get(self.key)
        return edit.value if isinstance(edit, ValueChange) else self.captured

    def checked(self, value: Any) -> float:
        """Return the value as a Python int or float, or raise if it does not fit the argument's type."""
        if not issubclass(type(value), numbers.Real | np.bool_):
            raise OptionError(f"`{self.name}` takes a number, not a value of type {type(value).__name__}.")
        if type(value) is int and abs(value) > sys.float_info.max:
            raise OptionError(f"`{self.name}` is a {self.dtype}, for which that number is too large.")
        if "float" in self.dtype:
            stored = encode(float(value), self.dtype)
            if math.isfinite(value) and stored in (encode(math.inf, self.dtype), encode(-math.inf, self.dtype)):
                raise OptionError(f"`{self.name}` is a {self.dtype}, for which {value} is too large.")
            return float(value)
        limits = np.iinfo("uint8" if self.dtype == "bool" else self.dtype)
        allowed = range(2) if self.dtype == "bool" else self.allowed or range(limits.min, limits.max + 1)
        if not math.isfinite(value) or value != int(value) or int(value) not in allowed:
            kind = f"a multiple of {allowed.step}" if allowed.step > 1 else "a whole number"
            raise OptionError(f"`{self.name}` takes {kind} from {allowed[0]:,} to {allowed[-1]:,}, not {value}.")
        return int(value)


def captured_node(record: GraphRecord, number: int) -> Node:
    return record.edits.captured_nodes.get(number) or record.snapshot.nodes[number]


def editable_arguments(record: GraphRecord, number: int) -> list[Editable]:
    node = captured_node(record, number)
    if node["kind"] in ("memcpy", "memset"):
        return list(_fields(record, number, node))
    if node["kind"] != "kernel" or is_unread(node):
        return []
    is_aten = node.get("operator", "").startswith("aten.")
    return list(_operands(record, number, node) if is_aten else _kernel_arguments(number, node))


def with_type_of(value: object, argument: Editable) -> Editable:
    """Give an untyped argument the dtype of `value`, if that is a NumPy scalar of the same size.

    Zero bytes could be any type, so for those a Python float also decides.
    """
    if argument.is_typed or argument.position is None:
        return argument
    size, dtype = np.dtype(argument.dtype).itemsize, argument.dtype
    if isinstance(value, np.number) and value.itemsize == size:
        dtype = value.dtype.name
    elif isinstance(value, float) and not argument.captured and size > 1:
        dtype = f"float{8 * size}"
    data = encode(argument.captured, argument.dtype)
    return _whole_argument(argument.nodes[0], argument.position, argument.name, data, dtype)


def _fields(record: GraphRecord, number: int, node: Node) -> Iterator[Editable]:
    step, nbytes = node.get("element_size") or 1, node.get("nbytes") or 0
    if node["kind"] == "memset":
        yield Editable("value", f"uint{8 * step}", node["value"] or 0, (number,))
    if (node.get("height") or 1) * (node.get("depth") or 1) == 1 and node["uses"]:
        uses = record.snapshot.nodes[number]["uses"]
        room = min(record.snapshot.buffers[use.buffer].range.end - use.address for use in uses)
        yield Editable("nbytes", "uint64", nbytes, (number,), allowed=range(step, max(room, nbytes) + 1, step))


def _operands(record: GraphRecord, number: int, node: Node) -> Iterator[Editable]:
    """Yield the scalar operands of a torch operator.

    An operator may launch its kernel several times, and every launch must get the new value.
    """
    operands: dict[str, object] = dict(node["operands"])
    for name, text in node["operands"].items():
        with contextlib.suppress(ValueError, SyntaxError):
            operands[name] = float(text) if text.lstrip("-") == "inf" else ast.literal_eval(text)
    members = tuple(operator_nodes(record, number))
    dtypes = {array.dtype or "" for array in written_by(record, number)}
    if len(dtypes) != 1:
        return
    (dtype,) = dtypes
    kernels = {member: captured_node(record, member) for member in members}
    kernels = {member: kernel for member, kernel in kernels.items() if kernel["symbol"] == node["symbol"]}
    places = {}
    for member, kernel in kernels.items():
        argument_bytes = [data for _, data in kernel["args"] or ()]
        found = scalar_places(node["operator"], operands, dtype, node["symbol"] or "", argument_bytes)
        places[member] = {place.operand: place for place in found}

    def patches(name: str, value: float) -> dict[int, Patch]:
        if math.isnan(value) and "clamp" in node["operator"]:
            raise OptionError("torch launches another kernel for a limit that is NaN. Exec update captures that.")
        own = {member: found[name] for member, found in places.items()}
        return {member: Patch(place.argument, place.offset, place.encode(value)) for member, place in own.items()}

    for name, place in places.get(number, {}).items():
        if all(name in found for found in places.values()):
            yield Editable(name, place.dtype, place.value, members, functools.partial(patches, name))


def _kernel_arguments(number: int, node: Node) -> Iterator[Editable]:
    """Yield a kernel's scalar arguments, leaving out pointers and structs."""
    pointers = {use.argument for use in node["uses"]}
    for index, (_, data) in enumerate(node["args"] or ()):
        parameter = parameter_of(node, index) or Parameter("", "")
        name, declared = parameter.name or f"argument {index}", dtype_of(parameter.type)
        if declared is not None:
            argument = _whole_argument(number, index, name, data, declared.name)
        elif len(data) in (1, 2, 4, 8) and index not in pointers and not is_pointer(parameter.type):
            guess = f"{'int' if as_float(data) is None else 'float'}{8 * len(data)}"
            if may_be_address(data) and as_float(data) is None:
                continue
            argument = _whole_argument(number, index, name, data, guess)._replace(is_typed=False)
        else:
            continue
        if parameter.type.startswith("tl.") and "int" in argument.dtype and not argument.captured % _TRITON_DIVISOR:
            limits = np.iinfo(argument.dtype)
            argument = argument._replace(allowed=range(limits.min, limits.max, _TRITON_DIVISOR))
        yield argument


def _whole_argument(number: int, index: int, name: str, data: bytes, dtype: str) -> Editable:
    stored = np.frombuffer(data, dtype)[0]
    # Going through NumPy's text keeps a float32 of 0.1 from showing as 0.10000000149.
    value = float(str(stored)) if "float" in dtype else int(stored)
    return Editable(name, dtype, value, (number,), lambda new: {number: Patch(index, 0, encode(new, dtype))}, index)
