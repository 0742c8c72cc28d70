"""Track the outputs of compiled graphs from earlier steps, and the call that overwrote each.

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
from ..views import tensors_on
from .callers import Callers


@dataclasses.dataclass(eq=False)
class _Output:
    """A tracked output. `reference` exists only for its callback, which forgets the tensor when it dies."""

    reference: weakref.ref[Any]
    range: AddressRange
    given_by: CallSite
    overwritten_by: CallSite | None = None
    torch_raises: bool = False


class _TreeNode:
    """A warm-up or a recording in torch's tree, with the outputs of its latest run."""

    def __init__(self, site: CallSite) -> None:
        self.site, self.writes = site, AddressSet()
        # `handed_out` has the tensors that torch does not cache, by id. `stale` has the indices of stale cached ones.
        self.handed_out: dict[int, _Output] = {}
        self.stale: set[int] = set()
        # For each output index, the number of the storage's users that are torch's own and need no stamp.
        self.own_users: dict[int, int] = {}
        self.backward_passes = 0


class Outputs:
    """The tracker of outputs. A step ends when torch restarts at a root of its tree; any graph may then reuse them."""

    def __init__(self) -> None:
        # The outputs of finished steps, by tensor id. `_intact` has those that nothing has overwritten yet.
        self.stale: dict[int, _Output] = {}
        self._intact: dict[int, _Output] = {}
        # The ids of the tracked tensors on each storage, by the storage's id.
        self._stamped: dict[int, set[int]] = {}
        # The parameter of each gradient, by the gradient's address.
        self._leaves: dict[int, Callable[[], Any]] = {}
        self._nodes: weakref.WeakKeyDictionary[Any, _TreeNode] = weakref.WeakKeyDictionary()
        self._latest: weakref.WeakKeyDictionary[Any, weakref.ref[Any]] = weakref.WeakKeyDictionary()
        self._backward_passes = 0

    @contextlib.contextmanager
    def reporting(self, events: CompilerEvents, callers: Callers) -> Iterator[None]:
        self._events, self._callers = events, callers
        try:
            yield
        finally:
            for table in (self.stale, self._intact, self._stamped, self._leaves, self._nodes, self._latest):
                table.clear()

    def _forget(self, key: int) -> None:
        for table in (self.stale, self._intact):
            table.pop(key, None)

    def _track(self, tensor: Any, span: AddressRange, node: _TreeNode) -> _Output:
        storage = private.storage_id_of(tensor)
        stamped = self._stamped.setdefault(storage, set())
        stamped.add(id(tensor))

        def forget(_: object, key: int = id(tensor), handed_out: dict[int, _Output] = node.handed_out) -> None:
            stamped.discard(key)
            if not stamped and self._stamped.get(storage) is stamped:
                del self._stamped[storage]
            handed_out.pop(key, None)
            self._forget(key)

        return _Output(weakref.ref(tensor, forget), span, node.site)

    def step_ended(self, manager: Any) -> None:
        reference = self._latest.pop(manager, None)
        if reference and (last := reference()):
            self._expire(last)

    def _expire(self, last: Any) -> dict[int, _TreeNode]:
        """Mark the outputs on the path to `last` as stale. Return the node of each live one, by storage id."""
        storages: dict[int, _TreeNode] = {}
        for node in private.path_to(last):
            if (known := self._nodes.get(node)) is None:
                continue
            alive = [at for at, reference in enumerate(node.outputs_weakrefs) if reference is not None and reference()]
            found, cached = dict(known.handed_out), getattr(node, "cached_tensor_outputs", [])
            known.handed_out.clear()
            for at in alive if cached else ():
                if cached[at] is not None and id(cached[at]) not in self.stale and private.is_held(node, at):
                    known.stale.add(at)
                    found[id(cached[at])] = self._track(cached[at], _memory_of(cached[at]), known)
            self.stale |= found
            self._intact |= found
            for at in alive:
                storages[private.storage_behind(node.outputs_weakrefs[at])] = known
                self._stamp_views(known, at, node.outputs_weakrefs[at], cached[at] if cached else None)
        return storages

    def _stamp_views(self, node: _TreeNode, index: int, reference: Any, cached: Any) -> None:
        """Track an output's views and detached tensors. No hook sees them, so search when its storage gains users."""
        storage = private.storage_behind(reference)
        stamped = len(self._stamped.get(storage, ())) - (id(cached) in self._stamped.get(storage, ()))
        users, own = private.users_of(reference) - stamped, node.own_users.get(index)
        if own is None or users > own:
            known = {*self._stamped.get(storage, ()), id(cached)}
            found = (
                self._gradients_on(reference.data_ptr(), known, may_search=own is None)
                if node.site.function.is_backward
                else []
            )
            count = None if own is None else users - own - len(found)
            if count != 0:
                found += tensors_on(storage, known | set(map(id, found)), count)
            for tensor in found:
                self.stale[id(tensor)] = self._intact[id(tensor)] = self._track(tensor, _memory_of(tensor), node)
            users -= len(found)
        node.own_users[index] = users

    def _gradients_on(self, address: int, known: set[int], may_search: bool) -> list[Any]:
        """Return the untracked `.grad` at an address. Autograd makes it in C++, so only its parameter leads to it."""
        if may_search and address not in self._leaves:
            tensors = (named.value for named in self._callers.tensors() if is_tensor(named.value))
            leaves = (tensor for tensor in tensors if tensor.is_leaf and tensor.grad is not None)
            self._leaves |= {
                _memory_of(leaf.grad).address: weakref.ref(leaf) for leaf in leaves if not leaf.grad.is_sparse
            }
        reference = self._leaves.get(address)
        leaf = reference() if reference else None
        gradient = None if leaf is None else leaf.grad
        is_new = gradient is not None and id(gradient) not in known and _memory_of(gradient).address == address
        return [gradient] if is_new else []

    def _names_of(self, storages: dict[int, _TreeNode]) -> Iterator[tuple[int, str, CallSite]]:
        if not storages:
            return
        for named in self._callers.tensors():
            if is_tensor(named.value) and named.range and (storage := private.storage_id_of(named.value)) in storages:
                output = self.stale.get(id(named.value))
                yield storage, named.name, output.given_by if output else storages[storage].site

    def invalidating(self, manager: Any, site: CallSite) -> contextlib.AbstractContextManager[Any]:
        """Add our explanation to the error with which torch invalidates old outputs after a warm-up or recording."""
        known, notes = set(self.stale), dict[int, str]()
        self._latest.pop(manager, None)
        for storage, name, given_by in self._names_of(self._expire(manager.current_node)):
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
        """Forget the node's stale cached outputs that the replay can safely return again as new."""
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
            self._nodes[node] = _TreeNode(site)
        known, cached = self._nodes[node], node.cached_tensor_outputs if outcome == REPLAYED else ()
        self._backward_passes += site.function.is_backward
        self._latest[manager], known.site, known.backward_passes = weakref.ref(node), site, self._backward_passes
        for at in known.stale:
            outputs[at] = outputs[at].data
        for at, reference in enumerate(node.outputs_weakrefs):
            if reference is not None and not (cached and outputs[at] is cached[at]):
                known.handed_out[id(outputs[at])] = self._track(outputs[at], _memory_of(outputs[at]), known)
        if is_new:
            own = [outputs[at] for at, reference in enumerate(node.outputs_weakrefs) if reference is not None]
            if outcome != WARMED_UP:
                own += filter(is_tensor, (node.reconstructed_inputs[at] for at in node.non_static_input_idx))
            known.writes = AddressSet([*map(_memory_of, own), *self._events.allocations_of(site.graph)])
        for key, output in list(self._intact.items()):
            if known.writes.first_in(output.range) is not None:
                output.overwritten_by = site
                self._intact.pop(key, None)

    def check_operands(self, operator: str, schema: Schema, given: dict[str, Any], written: set[str]) -> None:
        """Report an eager operator's use of an overwritten output. This runs for each operator while any is stale."""
        stale = self.stale
        for key in schema.operands:
            value = given.get(key)
            for tensor in flattened(value) if type(value) is list else (value,):
                ids = id(tensor), id(private.base_of(tensor))
                if (output := stale.get(ids[0]) or stale.get(ids[1])) and output.overwritten_by:
                    if key not in written or key in schema.updated or output.torch_raises:
                        self._report(output, ids, operator)
                    # What the program writes there is its own, until the next graph runs.
                    if key in written and not output.torch_raises:
                        output.overwritten_by = None
                        self._intact[ids[0] if ids[0] in stale else ids[1]] = output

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
