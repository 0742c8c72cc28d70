"""Rename a watched graph's buffers that the captured code reached by a path that nobody would type.

An engine passes its weights to compiled code as `args[7]`, and reaches its cache through a config object. The frames
around the capture have the model and the batch under their everyday names.
"""

import dataclasses
import itertools
import re
import sys
import traceback
import weakref
from collections.abc import Iterator
from typing import NamedTuple

from .. import integrations
from ..analysis.scopes import shared
from ..integrations.values import Array
from ..model.buffers import INPUT, OUTPUT, UNNAMED, Buffer
from ..model.nodes import module_path
from ..model.snapshot import Snapshot
from ..variables.files import is_followed_file
from ..variables.paths import Path, follow_steps, is_indirect, without_bound_methods, without_closures
from ..variables.scan import describe
from ..variables.scope import locals_of

_LONGEST_NAME = 60
_POSITIONAL = re.compile(r"args\[\d+\]")


class _Tensor(NamedTuple):
    """A tensor that a module holds. `owner` is None if several modules share it."""

    path: Path
    owner: str | None


class _Model:
    """An index of a module's tensors by address. A server's thousands of captures share one walk over the module."""

    def __init__(self, name: str, module: object) -> None:
        self._name, self._module, self._captures = name, weakref.ref(module), 0
        self._tensors: dict[int, _Tensor] = {}
        self.classes: dict[str, str] = {}

    def count_capture(self) -> None:
        """Walk again at captures 1, 2, 4 and so on, since a cache may be attached after the first."""
        self._captures += 1
        if self._captures.bit_count() == 1:
            self._tensors.clear()
            self._walk(Path(self._name), self._module(), set())

    def _walk(self, path: Path, module: object, ancestors: set[int]) -> None:
        self.classes[_shown(path)] = type(module).__name__
        for step, part in next(filter(None, (library.parts(module) for library in integrations.loaded())), ()):
            if _is_module(part):
                # A registered child has no `word`. Any other attribute may lead back up the tree.
                if step.word is None and id(part) not in ancestors:
                    self._walk(path + step, part, ancestors | {id(module)})
            elif array := _device_array(part):
                first = self._tensors.setdefault(array.address, _Tensor(path + step, _shown(path)))
                if first.owner != _shown(path):
                    self._tensors[array.address] = first._replace(owner=None)

    def tensor_at(self, address: int) -> _Tensor | None:
        tensor = self._tensors.get(address)
        array = tensor and _device_array(follow_steps(self._module(), tensor.path.steps))
        return tensor if array and array.address == address else None


_models: dict[int, _Model] = {}


def rename_awkward_buffers(snapshot: Snapshot, has_compiled_code: bool) -> None:
    """Rename awkward buffers, keeping the old name as an alias. The capturing frames must still be on the stack."""
    awkward = [index for index, buffer in enumerate(snapshot.buffers) if _is_awkward(buffer)]
    if not awkward and not has_compiled_code:
        return
    variables = list(_callers_variables())
    model = _outermost_model(variables)
    by_address = {array.address: name for name, value in reversed(variables) if (array := _device_array(value))}
    taken = {buffer.name for buffer in snapshot.buffers}
    for index in awkward:
        buffer = snapshot.buffers[index]
        known = (buffer.name, *buffer.aliases) if buffer.is_named else ()
        tensor = model and buffer.role != OUTPUT and model.tensor_at(buffer.address)
        local = by_address.get(buffer.address) if buffer.role != OUTPUT else None
        names = [_shown(tensor.path)] if tensor else [*filter(None, [local]), *map(without_closures, known)]
        name = without_bound_methods(min(names, key=lambda name: (is_indirect(name), len(name)), default=""))
        if name and name not in taken:
            taken.add(name)
            role, aliases = buffer.role if known else INPUT, tuple(alias for alias in known if alias != name)
            snapshot.buffers[index] = dataclasses.replace(buffer, name=name, role=role, aliases=aliases)
    if model and has_compiled_code:
        _place_in_modules(snapshot, model)


def _is_awkward(buffer: Buffer) -> bool:
    if buffer.role == UNNAMED:
        return buffer.dtype is not None
    name = buffer.name
    return buffer.is_named and (is_indirect(name) or len(name) > _LONGEST_NAME or bool(_POSITIONAL.match(name)))


def _callers_variables() -> Iterator[tuple[str, object]]:
    """Yield the variables of the calling frames, from the outermost inward."""
    for frame, _ in reversed(list(traceback.walk_stack(sys._getframe(1)))):
        if is_followed_file(frame.f_code.co_filename):
            yield from locals_of(frame, is_this_threads=True).items()


def _outermost_model(variables: list[tuple[str, object]]) -> _Model | None:
    name, module = next(((name, value) for name, value in variables if _is_module(value)), ("", None))
    if module is None:
        return None
    if id(module) not in _models:
        _models[id(module)] = _Model(name, module)
        weakref.finalize(module, _models.pop, id(module)).atexit = False
    _models[id(module)].count_capture()
    return _models[id(module)]


def _place_in_modules(snapshot: Snapshot, model: _Model) -> None:
    """Assign compiled nodes, which call no module, to the module whose tensors they or their neighbours use."""
    tensors = [model.tensor_at(buffer.address) if buffer.role == INPUT else None for buffer in snapshot.buffers]
    owners = {}
    for number, node in enumerate(snapshot.nodes):
        # A kernel that is fused across modules ends in the last of them.
        for tensor in (tensors[use.buffer] for use in node["uses"]):
            if tensor and tensor.owner:
                owners[number] = module_path(tensor.owner)
    numbers = list(owners)
    for before, number, after in zip(numbers, numbers[1:], numbers[2:], strict=False):
        # A table that all layers use may be fused into one of them, which must not split that layer.
        if owners[number][: len(around := shared(owners[before], owners[after]))] != around:
            owners[number] = around
    for before, after in itertools.pairwise(numbers):
        owners |= dict.fromkeys(range(before + 1, after), shared(owners[before], owners[after]))
    for node in snapshot.nodes:
        # The wrappers between a model and its compiled code would cut across the layers in the picture.
        if "stack" in node:
            node["stack"] = node["stack"][-1:]
    for number, path in owners.items():
        if path and len(module_path(snapshot.nodes[number].get("module", ""))) <= len(path):
            snapshot.nodes[number]["module"] = path[-1]
            snapshot.module_classes |= {name: model.classes[name] for name in path if name in model.classes}


def _shown(path: Path) -> str:
    """Return a path's name without `self.`, which adds nothing inside a model's own method."""
    return path.name.removeprefix("self.")


def _is_module(value: object) -> bool:
    return any(library.forward_of(value) for library in integrations.loaded())


def _device_array(value: object) -> Array | None:
    is_array = any(library.is_array(value) for library in integrations.loaded())
    return array if is_array and (array := describe(value)) and not array.on_host else None
