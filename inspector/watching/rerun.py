"""What it takes to run a watched graph's code again, eagerly, for a comparison with its replays."""

import contextlib
import functools
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from .. import integrations
from ..analysis.frontiers import launched_between
from ..capturing.memory.evidence import Evidence
from ..capturing.program import Program
from ..errors import InspectorError
from ..graphs.graph_record import GraphRecord, OperatorStep
from ..model.buffers import OUTPUT
from ..model.nodes import FORWARD, WRITE
from ..model.roles import Role
from ..variables.blocks import block_of
from ..variables.scan import Path, Scan, assign, describe, follow, scan_variables
from ..variables.scope import MISSING, Scope, Variables
from ..variables.walk import PLAIN

# Gives a value from the capture, or MISSING once the program has let go of it.
Kept = Callable[[], Any]


class Rerun:
    """It is made as the capture ends. It keeps functions alive, but no array and no object that a weak reference fits.

    The code runs with today's variables, except for those whose change is no fault: the ones that choose a graph in its
    family, and the old names of scratch and of inputs that are still refilled. Those are pointed back for the run.
    """

    def __init__(self, record: GraphRecord, scope: Scope, evidence: Evidence) -> None:
        self._record, self._scope, self._usage = weakref.proxy(record), scope, evidence.usage
        self._modes = [library.modes_now() for library in integrations.loaded()]
        variables = scope.variables.current()
        roots = [Path(name) for name in self._usage.reads.keys() - self._usage.assigns.keys()]
        values = {path: follow(variables, path) for path in (*roots, *record.dependencies.followed)}
        self._kept = {path: _keep(value) for path, value in values.items()}
        self._ids = {path: id(value) if type(value) in (tuple, list, dict) else None for path, value in values.items()}
        results = {each.address for each in record.snapshot.buffers if each.role == OUTPUT}
        # The graph overwrites these, where eager code would add to them.
        self._gradients = [
            p for p, array in evidence.after.arrays if p.role is Role.GRADIENT and array.address in results
        ]
        for operation in evidence.seen.operations:
            if nodes := list(launched_between(record.snapshot, operation.before, operation.after)):
                written = dict.fromkeys(array for array, mode in operation.arrays if mode == WRITE)
                record.operator_steps.append(OperatorStep(operation.name, max(nodes), list(written)))

    def program(self) -> Program:
        """Its run returns a scan of what it made. Raises InspectorError with the reason if there can be none."""
        record, scope = self._record, self._scope
        if record.maker.checks_memory:
            raise InspectorError(f"{record.maker.manager} captured it")
        today, wanted = scope.variables.current(), self._to_point_back()
        variables = Variables(today.namespace, {}, dict(scope.variables.foreign))
        codes: tuple[types.CodeType, ...] = ()
        if record.maker.graphed:
            function = self._graphed_callable()
            variables.cells["<callable>"] = types.CellType(function)
        else:
            code = block_of(scope)
            for name in code.co_freevars:
                value = today.get(name) if name in today.cells else MISSING
                value = self._kept.get(Path(name), _missing)() if value is MISSING else value
                variables.cells[name] = types.CellType() if value is MISSING else types.CellType(value)
            closure = tuple(variables.cells[name] for name in code.co_freevars)
            function, codes = types.FunctionType(code, today.namespace, closure=closure), (code,)
        # So that these too are saved and put back.
        variables.cells["<pointed back>"] = types.CellType(list(wanted.values()))
        run = functools.partial(self._run, function, variables, wanted)
        return Program(
            name=record.snapshot.name, codes=codes, variables=variables, source=scope.source, file=scope.file, run=run
        )

    def _graphed_callable(self) -> Callable[[], object]:
        graphed = self._record.maker.graphed
        function, arguments = graphed.function(), graphed.arguments()
        if graphed.phase != FORWARD or function is None or arguments is None:
            raise InspectorError("only the forward pass of a graphed callable that still lives can run alone")
        return functools.partial(integrations.adapter_of(self._record.maker.library).ungraphed(function), *arguments)

    def _to_point_back(self) -> dict[Path, object]:
        dependencies = self._record.dependencies
        refilled = dependencies.names_of([*self._record.refilled_inputs(), *dependencies.bindings.scratch])
        faults_if_changed = dependencies.followed.keys() - refilled
        today = self._scope.variables.current()
        # A container that is still there has today's contents.
        moved = (path for path in self._kept.keys() - faults_if_changed if id(follow(today, path)) != self._ids[path])
        kept = {path: self._kept[path]() for path in moved}
        return {path: value for path, value in kept.items() if value is not MISSING} | dict.fromkeys(self._gradients)

    def _run(self, function: Callable[[], object], variables: Variables, wanted: dict[Path, object]) -> Scan:
        with contextlib.ExitStack() as stack:
            for path in sorted(wanted, key=lambda path: len(path.steps)):
                stack.enter_context(_pointing(variables, path, wanted[path]))
            for modes in self._modes:
                stack.enter_context(modes())
            result = function()
            return scan_variables(variables, self._usage.names, {"result": result}, only_first=True)


@contextlib.contextmanager
def _pointing(variables: Variables, path: Path, then: object) -> Iterator[None]:
    now = follow(variables, path)
    is_same = now is then or (type(now) is type(then) and _is_alike(now, then))
    if is_same and path.role is not Role.GRADIENT:
        yield
        return
    assign(variables, path, then)
    try:
        yield
    finally:
        assign(variables, path, now)


def _is_alike(now: object, then: object) -> bool:
    if type(now) in PLAIN:
        return now == then
    one, other = describe(now), describe(then)
    return bool(one and other and one._replace(owner=None) == other._replace(owner=None))


def _missing() -> object:
    return MISSING


def _keep(value: Any) -> Kept:
    kind = type(value)
    if kind in (tuple, list, dict):
        parts = {key: _keep(part) for key, part in (value.items() if kind is dict else enumerate(value))}
        return functools.partial(_rebuilt, kind, parts)
    try:
        library = next((each for each in integrations.loaded() if each.is_array(value)), None)
        reference = (
            library.weakly(value)
            if library
            else (weakref.WeakMethod if kind is types.MethodType else weakref.ref)(value)
        )
    except TypeError:
        return lambda: value
    if kind in (types.FunctionType, functools.partial):
        return lambda: value
    return functools.partial(_dereferenced, reference)


def _dereferenced(reference: Callable[[], object]) -> object:
    return MISSING if (value := reference()) is None else value


def _rebuilt(kind: type, parts: dict[Any, Kept]) -> object:
    """A dictionary does without what has died."""
    alive = {key: value for key, keep in parts.items() if (value := keep()) is not MISSING}
    return alive if kind is dict else kind(alive.values()) if len(alive) == len(parts) else MISSING
