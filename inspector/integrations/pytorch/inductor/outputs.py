"""The tensors that compiled graphs handed out in earlier steps, and which call has overwritten each since.

A replay returns the very same tensor objects each time. While the program still holds one from the last step, nothing
could tell the old name from the new, so the call returns another object over the same memory.
"""

import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ....model.addresses import AddressRange, AddressSet
from ....model.compiled import REPLAYED, WARMED_UP, CallSite, LostOutput
from ...events import CompilerEvents, wrapped
from .. import private
from ..dispatch import Schema
from ..values import flattened, is_tensor
from .callers import FIRST_SEARCHES, Callers, is_search_due


@dataclasses.dataclass(eq=False)
class _Output:
    """`reference` is only there for its callback, which forgets the tensor when it dies."""

    reference: weakref.ref[Any]
    range: AddressRange
    given_by: CallSite
    overwritten_by: CallSite | None = None
    torch_raises: bool = False


class _Node:
    """A warm-up or a recording, and what its latest run handed out."""

    def __init__(self, site: CallSite) -> None:
        self.site, self.writes = site, AddressSet()
        # By id, the tensors that torch does not keep for the next run. By index, those that it keeps and are stale.
        self.handed_out: dict[int, _Output] = {}
        self.stale: set[int] = set()
        # For searching the variables: how often an output has outlived its step, and the most tensors on one.
        self.times_alive = self.most_users = 0
        self.backward_passes = 0


class Outputs:
    """A step ends when torch starts again at a root of its tree, and from then on any graph may use that memory."""

    def __init__(self) -> None:
        # By the id of a tensor from a step that has ended; and those of them that nothing has overwritten yet.
        self.stale: dict[int, _Output] = {}
        self._intact: dict[int, _Output] = {}
        self._nodes: weakref.WeakKeyDictionary[Any, _Node] = weakref.WeakKeyDictionary()
        self._latest: weakref.WeakKeyDictionary[Any, weakref.ref[Any]] = weakref.WeakKeyDictionary()
        self._backward_passes = 0

    @contextlib.contextmanager
    def reporting(self, events: CompilerEvents, callers: Callers) -> Iterator[None]:
        self._events, self._callers = events, callers
        try:
            yield
        finally:
            for each in (self.stale, self._intact, self._nodes, self._latest):
                each.clear()

    def _forget(self, key: int) -> None:
        for each in (self.stale, self._intact):
            each.pop(key, None)

    def _track(self, tensor: Any, span: AddressRange, node: _Node) -> _Output:
        def forget(_: object, key: int = id(tensor), handed_out: dict[int, _Output] = node.handed_out) -> None:
            handed_out.pop(key, None)
            self._forget(key)

        return _Output(weakref.ref(tensor, forget), span, node.site)

    def step_ended(self, manager: Any) -> None:
        if last := self._latest.pop(manager, type(None))():
            self._expire(last, always_search=False)

    def _expire(self, last: Any, always_search: bool) -> list[tuple[int, str, CallSite]]:
        """Returns the id of each storage that a search came by, with a name for it and the call that gave it."""
        to_search: list[tuple[AddressRange, _Node]] = []
        for node in private.path_to(last):
            if (known := self._nodes.get(node)) is None:
                continue
            alive = [at for at, each in enumerate(node.outputs_weakrefs) if each is not None and each()]
            found, cached = dict(known.handed_out), getattr(node, "cached_tensor_outputs", [])
            known.handed_out.clear()
            for at in alive if cached else ():
                if cached[at] is not None and id(cached[at]) not in self.stale and private.is_held(node, at):
                    known.stale.add(at)
                    found[id(cached[at])] = self._track(cached[at], _memory_of(cached[at]), known)
            self.stale |= found
            self._intact |= found
            # Views and detached tensors are made unseen, so they are looked for among the user's variables.
            users = sum(private.users_of(node.outputs_weakrefs[at]) for at in alive)
            known.times_alive += bool(alive)
            is_due = is_search_due(known.times_alive)
            if always_search or is_due or known.most_users < users <= FIRST_SEARCHES * len(node.outputs_weakrefs):
                to_search += [(AddressRange(node.outputs_weakrefs[at].data_ptr(), 1), known) for at in alive]
            known.most_users = max(known.most_users, users)
        return self._search(to_search) if to_search else []

    def _search(self, starts: list[tuple[AddressRange, _Node]]) -> list[tuple[int, str, CallSite]]:
        nodes, names = {span.address: node for span, node in starts}, []
        for each in self._callers.tensors():
            storage = each.value.untyped_storage() if is_tensor(each.value) else None
            if storage is not None and each.range and (node := nodes.get(storage.data_ptr())):
                if id(each.value) not in self.stale:
                    self.stale[id(each.value)] = self._intact[id(each.value)] = self._track(
                        each.value, each.range, node
                    )
                names.append((private.id_of_storage(storage), each.name, self.stale[id(each.value)].given_by))
        return names

    def invalidating(self, manager: Any, site: CallSite) -> contextlib.AbstractContextManager[Any]:
        """After a warm-up or a recording, torch makes the last step's outputs raise. Our words go into its error."""
        known, notes = set(self.stale), dict[int, str]()
        self._latest.pop(manager, None)
        for storage, name, given_by in self._expire(manager.current_node, always_search=True):
            if storage not in notes:
                self._events.will_raise_for(lost := LostOutput(name, given_by, site, torch_raises=True))
                notes[storage] = lost.note
        for key in self.stale.keys() - known:
            if output := self._intact.pop(key, None):
                output.overwritten_by, output.torch_raises = site, True

        def annotate(
            storage_of: Callable[[Any], int], set_error: Callable[..., None], _: object, args: Any, kwargs: Any
        ) -> None:
            with contextlib.suppress(Exception):
                args = args[0], args[1] + notes[storage_of(args[0])]
            set_error(*args, **kwargs)

        setters = {name: functools.partial(annotate, of) for name, of in private.ERROR_SETTERS.items()}
        return wrapped(private.EXTENSION, **setters)

    def replaying(self, node: Any) -> None:
        """Those of its own tensors that nobody holds any more are about to be new again."""
        if (known := self._nodes.get(node)) is None:
            return
        cached = node.cached_tensor_outputs
        for at in list(known.stale):
            is_cached = bool(cached) and cached[at] is not None
            # Another object would change how autograd adds up gradients, or how long it keeps saved tensors.
            is_autograds = is_cached and (
                known.site.function.is_backward
                or (cached[at].requires_grad and known.backward_passes == self._backward_passes)
            )
            if not is_cached or is_autograds or not private.is_held(node, at):
                known.stale.remove(at)
                if is_cached:
                    self._forget(id(cached[at]))

    def handing_out(self, manager: Any, outputs: list[Any], site: CallSite, outcome: str) -> None:
        node = manager.current_node
        if is_new := node not in self._nodes:
            self._nodes[node] = _Node(site)
        known, cached = self._nodes[node], node.cached_tensor_outputs if outcome == REPLAYED else ()
        self._backward_passes += site.function.is_backward
        self._latest[manager], known.site, known.backward_passes = weakref.ref(node), site, self._backward_passes
        for at in known.stale:
            outputs[at] = outputs[at].data
        for at, reference in enumerate(node.outputs_weakrefs):
            if reference is not None and not (cached and outputs[at] is cached[at]):
                known.handed_out[id(outputs[at])] = self._track(outputs[at], _memory_of(outputs[at]), known)
        if is_new:
            own = [outputs[at] for at, each in enumerate(node.outputs_weakrefs) if each is not None]
            if outcome != WARMED_UP:
                own += filter(is_tensor, (node.reconstructed_inputs[at] for at in node.non_static_input_idx))
            known.writes = AddressSet([*map(_memory_of, own), *self._events.allocations_of(site.graph)])
        for key, output in list(self._intact.items()):
            if known.writes.first_in(output.range) is not None:
                output.overwritten_by = site
                self._intact.pop(key, None)

    def check_operands(self, operator: str, schema: Schema, given: dict[str, Any], written: set[str]) -> None:
        """Every eager operator comes by here while any output is stale."""
        stale = self.stale
        for key in schema.operands:
            value = given.get(key)
            for each in flattened(value) if type(value) is list else (value,):
                ids = id(each), id(private.base_of(each))
                if (output := stale.get(ids[0]) or stale.get(ids[1])) and output.overwritten_by:
                    if key not in written or key in schema.updated or output.torch_raises:
                        self._report(output, ids, operator)
                    # What the program writes there is its own, until the next graph runs.
                    if key in written and not output.torch_raises:
                        output.overwritten_by, self._intact[ids[ids[0] not in stale]] = None, output

    def check_inputs(self, ids: Iterable[int]) -> None:
        for key in self.stale.keys() & ids if self.stale else ():
            if (output := self.stale.get(key)) and output.overwritten_by:
                self._report(output, (key,), None)

    def _report(self, output: _Output, ids: tuple[int, ...], operator: str | None) -> None:
        assert output.overwritten_by
        lost = LostOutput(None, output.given_by, output.overwritten_by, output.torch_raises)
        self._events.lost_output_read(lost, ids, operator, self._callers.place())


def _memory_of(tensor: Any) -> AddressRange:
    storage = tensor.untyped_storage()
    return AddressRange(storage.data_ptr(), storage.nbytes())


OUTPUTS = Outputs()
