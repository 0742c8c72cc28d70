"""Run a watched graph's code again, eagerly, to compare it with the graph's replays."""

import contextlib
import functools
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from .. import integrations
from ..capturing.memory.evidence import Evidence
from ..capturing.program import Program
from ..errors import InspectorError
from ..graphs.checker import Checker
from ..graphs.graph_record import GraphRecord
from ..model.buffers import OUTPUT
from ..model.nodes import FORWARD
from ..model.roles import Role
from ..variables.blocks import block_of
from ..variables.guards import differs
from ..variables.paths import MISSING, Path
from ..variables.reads.log import Read, ValueKind
from ..variables.scan import Scan, assign, follow, scan_variables
from ..variables.scope import Scope, Variables
from ..variables.weak_copies import keep_weakly


class Rerun:
    """A recipe for the eager run, made as the capture ends. It keeps none of the program's arrays or objects alive.

    The code runs with the current variables, except those whose change is not a fault: variables that select a graph in
    its family, and the old names of scratch and of inputs that are still refilled. Those are restored for the run.
    """

    def __init__(self, record: GraphRecord, scope: Scope, evidence: Evidence) -> None:
        self._record, self._scope, self._usage = weakref.proxy(record), scope, evidence.usage
        self.objects_read = [read for read in evidence.reads.all if read.kind is ValueKind.OBJECT]
        self._modes = [library.modes_now() for library in integrations.loaded()]
        variables, code = scope.variables.current(), scope.codes[0]
        own = self._usage.reads.keys() & {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
        self._locals = {name: keep_weakly(variables.get(name)) for name in own}
        roots = [read for read in evidence.reads.all if not read.path.steps]
        self._kept = {read: keep_weakly(read.now()) for read in (*roots, *record.dependencies.guarded.guards.reads)}
        results = {buffer.address for buffer in record.snapshot.buffers if buffer.role == OUTPUT}
        # The graph overwrites these, where eager code would add to them.
        self._gradients = [
            path for path, array in evidence.after.arrays if path.role is Role.GRADIENT and array.address in results
        ]

    def program(self) -> Program:
        """Return a program whose run returns a scan of its results. Raise InspectorError if there can be none."""
        record, scope = self._record, self._scope
        if record.capture_source.checks_memory:
            raise InspectorError(f"{record.capture_source.manager} captured it")
        # A closure that is rebuilt must see the same variable values as the run.
        restored = self._values_to_restore({})
        closed_over = {
            read.path.name.rpartition("<")[2].removesuffix(">"): restored.get(read.path, read.now())
            for read in self._kept
            if not read.path.steps and not read.root.global_binding
        }
        wanted = self._values_to_restore(closed_over)
        variables = Variables(scope.variables.namespace, {}, dict(scope.variables.foreign))
        codes: tuple[types.CodeType, ...] = ()
        if record.capture_source.graphed:
            function = self._graphed_callable()
            variables.cells["<callable>"] = types.CellType(function)
        else:
            code, today = block_of(scope), scope.variables.current()
            for name in code.co_freevars:
                value = wanted.pop(Path(name), today.get(name) if name in (*today.cells, *today.foreign) else MISSING)
                if value is MISSING and name in self._locals:
                    value = self._locals[name](closed_over)
                variables.cells[name] = types.CellType() if value is MISSING else types.CellType(value)
            closure = tuple(variables.cells[name] for name in code.co_freevars)
            function, codes = types.FunctionType(code, today.namespace, closure=closure), (code,)
        # Listing the restored values here gets them saved and put back with the rest.
        variables.cells["<pointed back>"] = types.CellType(list(wanted.values()))
        run = functools.partial(self._run, function, variables, wanted)
        return Program(
            name=record.snapshot.name, codes=codes, variables=variables, source=scope.source, file=scope.file, run=run
        )

    def _graphed_callable(self) -> Callable[[], object]:
        graphed = self._record.capture_source.graphed
        function, arguments = graphed.function(), graphed.arguments()
        if graphed.phase != FORWARD or function is None or arguments is None:
            raise InspectorError("only the forward pass of a graphed callable that still lives can run alone")
        return functools.partial(
            integrations.adapter_of(self._record.capture_source.library).ungraphed(function), *arguments
        )

    def _values_to_restore(self, closed_over: dict[str, object]) -> dict[Path, object]:
        guarded = self._record.dependencies.guarded
        changed, wanted = guarded.changed(), dict.fromkeys(self._gradients)
        for read, kept in self._kept.items():
            now = read.now()
            if (home := read.root.global_binding) and not read.path.steps and home[0].get(home[1], MISSING) is not now:
                # The guards follow the old object, so the code must use it too.
                wanted[read.path] = now
            is_gone = (now is MISSING or now is None) and read.then is not MISSING and read.type is not type(None)
            is_excused = read in guarded.given_up or (read in changed and self._is_still_filled(read))
            needs_old_value = (is_excused and differs(read, now)) or (is_gone and read not in changed)
            if needs_old_value and (then := kept(closed_over)) is not MISSING:
                wanted[read.path] = then
        return wanted

    def _is_still_filled(self, read: Read) -> bool:
        dependencies = self._record.dependencies
        if (indexes := dependencies.guarded.inputs.get(read)) is None:
            return False
        return dependencies.bindings.scratch.issuperset(indexes) or Checker(self._record).is_refilled(read, read.now())

    def _run(self, function: Callable[[], object], variables: Variables, wanted: dict[Path, object]) -> Scan:
        with contextlib.ExitStack() as stack:
            for path in sorted(wanted, key=lambda path: len(path.steps)):
                stack.enter_context(_temporarily_assigned(variables, path, wanted[path]))
            for modes in self._modes:
                stack.enter_context(modes())
            result = function()
            return scan_variables(variables, self._usage.names, {"result": result}, only_first=True)


@contextlib.contextmanager
def _temporarily_assigned(variables: Variables, path: Path, then: Any) -> Iterator[None]:
    root = variables.foreign.get(path.root)
    if root and root.global_binding and not path.steps:
        now = root.global_binding[0].get(root.global_binding[1], MISSING)
    else:
        now = follow(variables, path)
    is_assigned = (now is not then or path.role is Role.GRADIENT) and assign(variables, path, then)
    try:
        yield
    finally:
        if is_assigned:
            assign(variables, path, now)
