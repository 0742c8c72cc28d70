"""Follows running code, and finds the backward slice of its GPU work: the reads that can change what it launches.

Each statement that runs gets a flow, which lists the reads and the earlier flows that it depends on: through its
variables, its arguments, the stored values that it reads, and the branches that led to it. A read is relevant if it can
be reached from the flow of a statement that may launch.
"""

import ast
import functools
import inspect
import itertools
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any

from ... import integrations
from ...integrations import values
from ...integrations.values import PathStep
from ...shield import Shield
from ..files import is_followed_file
from ..paths import Path
from ..scope import Scope
from ..walk import key_step, sequence_base
from . import calls
from .calls import CallArgument, CallArguments, FollowedCall
from .log import SCALAR, UNKNOWN, ExprValue, Flow, Items, Method, Read, ReadLog, ValueKind
from .names import STARRED, FrameNames, Namespaces
from .peek import Effects, Peek, Store
from .source import COMPREHENSIONS, Statement, body_of, statements_under
from .unseen import UnseenCode

# Following stops here, so that a long pure-Python loop stays quick.
MOST_STATEMENTS = 200_000
_BRANCHES = (ast.If, ast.While, ast.For, ast.AsyncFor)
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class _Activation:
    """A call that is being followed. It holds none of the frame's values from one event to the next."""

    def __init__(self, names: FrameNames, context: Flow, caller: "_Activation | None" = None) -> None:
        self.names = names
        self.body = body_of(names.code)
        self.caller = caller
        # `context` is what decided that this call was made and got this far. `result` is what its result depends on.
        self.context = context
        self.result: Flow = []
        self.node: ast.AST | None = None
        self.headers: dict[Statement, Flow] = {}
        # These are the running statements, with their flow, their stores and the calls that have not started.
        self.statements: list[Statement] = []
        self.flow: Flow = []
        self.stores: list[tuple[int | None, Any]] = []
        self.waiting: list[FollowedCall] = []
        self.returned: dict[ast.AST, Callable[[], ExprValue]] = {}


class ReadTracker:
    """A `tracing.TraceListener` that records the reads of the code that it follows.

    `on_read` is passed to the `ReadLog`. `on_statement` is called with each statement's effects before it runs.
    """

    def __init__(
        self,
        scope: Scope,
        on_read: Callable[[Read, Any, bool], None] = lambda *_: None,
        on_statement: Callable[[Effects], None] = lambda effects: None,
    ) -> None:
        self.log = ReadLog(on_read)
        self._scope = scope
        self._on_statement = on_statement
        own = {name for code in scope.codes for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)}
        self._namespaces = Namespaces(self.log, scope.variables, own if scope.lines else set(scope.variables.cells))
        self.codes: dict[types.CodeType, None] = {}
        # These are the paths that the code assigned, and the sequences that it appended to.
        self.stored: dict[Path, Callable[[], object]] = {}
        self.appended: dict[Read, tuple[int, int | None]] = {}
        self.store_lines: dict[Path, int | None] = {}
        # `failure` is the tracker's own first error. `is_cut_short` means that it stopped at MOST_STATEMENTS.
        self.failure: str | None = None
        self.is_cut_short = False
        self._activations: dict[int, _Activation] = {}
        self._launching: list[Flow] = []
        self._statements_seen = 0

    def begin_inside(self, frame: types.FrameType) -> None:
        """Start in a running frame that has begun a capture. Its callers' statements show what was passed to it."""
        callers = [caller for caller, _ in traceback.walk_stack(frame) if self._is_followed(caller.f_code)]
        frames = [frame, *(caller for caller in callers if caller is not frame)]
        self._namespaces.outer_frames = [FrameNames(self._namespaces, outer) for outer in frames]
        made: list[FollowedCall] = []
        for outer, names in reversed(list(zip(frames, self._namespaces.outer_frames, strict=True))):
            names.is_outer = True
            if call := next((call for call in made if call.function.value.__code__ is names.code), None):
                self._feed(names, call.arguments.by_parameter(names.code))
            self.log.at(outer)
            peek = Peek(self.log, names)
            peek.reads_whole_operands = outer is frame
            release = names.look_at(outer)
            self._namespaces.note_wrapper(names)
            statements = body_of(names.code).by_line.get(outer.f_lineno, [])
            if outer is not frame or self._scope.is_one_statement:
                for statement in statements:
                    peek.statement(statement.node)
            made = peek.effects.calls
            release()
        self._activations[id(frame)] = activation = _Activation(names, [])
        activation.statements = statements
        # The rest of this line gets no event of its own, as in `with graph: y = f(x)`.
        line, _, column, _ = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
        rest = [later for later in statements[1:] if (later.node.lineno, later.node.col_offset) > (line, column or 0)]
        self._begin(activation, frame, [] if self._scope.is_one_statement else rest)

    def _feed(self, names: FrameNames, arguments: dict[str, CallArgument]) -> None:
        """Link each parameter to the caller's variable that was passed for it, directly or as a view of an array."""
        names.arguments = {name: _without_values(argument) for name, argument in arguments.items()}
        for name, argument in arguments.items():
            parts = argument.given.value if type(argument.given.value) is Items else None
            views = parts is not None or argument.given.read is None
            sources = [read for read in _reads_in(argument.flow) if read.kind is ValueKind.ARRAY] if views else []
            names.definitions[name] = [*sources, *(part.read for part in parts or () if part.read)]
            if parts is not None:
                names.assigned.add(name)

    def follow_callable(self, function: object) -> None:
        """Follow a module or function that a library captures, and that the running statement does not call itself."""
        activation = next(iter(self._activations.values()))
        peek = Peek(self.log, activation.names)
        callee = self.log.located(function, peek.flow)
        if forward := next(filter(None, (library.forward_of(function) for library in self.log.libraries)), None):
            # The library is about to replace the instance's forward method, and the hooks still run around that.
            callee = ExprValue(Method(getattr(type(function), forward), callee, forward))
        calls.invoke(peek, callee, CallArguments(), None)
        activation.flow = peek.effects.flow
        self._launching.append(activation.flow)
        self._wait_for(activation, peek.effects)

    def _is_followed(self, code: types.CodeType) -> bool:
        is_rewritten = any(library.is_rewritten(code) for library in self.log.libraries)
        return is_followed_file(code.co_filename) and code.co_name not in COMPREHENSIONS and not is_rewritten

    def handle(self, event: Callable[..., None], *arguments: object) -> None:
        """Call one of the public methods, and keep any error of the tracker's from reaching the program."""
        if self.failure or self.is_cut_short:
            return
        with Shield(self._note_failure):
            event(*arguments)

    def _note_failure(self, error: Exception) -> None:
        self.failure = f"{type(error).__name__}: {error}"

    def entered(self, frame: types.FrameType) -> None:
        code, known = frame.f_code, self._activations.get(id(frame))
        is_resumed = known and known.names.code is code and code.co_flags & _RESUMABLE
        if is_resumed or not (code in self._scope.codes or self._is_followed(code)):
            return
        self.codes[code] = None
        caller = self._caller_of(frame)
        names = FrameNames(self._namespaces, frame)
        self._activations[id(frame)] = activation = _Activation(names, [], caller)
        if code in self._scope.codes and not self._scope.lines and caller is None:
            names.is_outer = names.is_program = True
            names.assigned = set(names.own) - set(self._scope.variables.cells)
            self._namespaces.outer_frames = [names]
        elif caller:
            self._link(activation, caller, frame)

    def _caller_of(self, frame: types.FrameType) -> _Activation | None:
        caller = frame.f_back
        while caller and not ((found := self._activations.get(id(caller))) and found.names.code is caller.f_code):
            caller = caller.f_back
        return found if caller else None

    def _link(self, activation: _Activation, caller: _Activation, frame: types.FrameType) -> None:
        """Link a call's parameters and result to the statement that makes the call."""
        names, code = activation.names, frame.f_code
        release = names.look_at(frame)
        receiver = names.receiver([])
        matching = [call for call in caller.waiting if call.function.value is code]
        on_receiver = [call for call in matching if _receiver_id(call) == id(receiver.value)]
        if candidates := on_receiver or matching:
            call = candidates[0]
            caller.waiting[:] = [other for other in caller.waiting if other is not call]
            for name, argument in call.arguments.by_parameter(code).items():
                names.definitions[name] = argument.flow
            if code.co_flags & STARRED:
                names.spread = {
                    name: (names.definitions[name], flows) for name, flows in call.arguments.starred(code).items()
                }
            if call.arguments.unplaced:
                for name in names.own:
                    names.definitions[name] = [names.definition(name), call.arguments.unplaced]
            activation.context += [call.choice, *self._control(caller)]
            activation.node = call.node
            function = call.function.read
            call.result.append(activation.result)
        else:
            # A library made the call, so its arguments may be anything that the statement passed to the library.
            activation.context.append(caller.flow)
            caller.flow.append(activation.result)
            function = None
            if any(library.forward_of(receiver.value) == code.co_name for library in self.log.libraries):
                calls.read_module_call(Peek(self.log, names), receiver, activation.context)
        if function and code.co_freevars:
            names.function = ExprValue(code, function)
        release()

    def _control(self, activation: _Activation) -> Flow:
        """Return the control dependencies of the running statement."""
        parent = activation.statements[0].parent if activation.statements else None
        return [activation.context, activation.headers.get(parent, [])] if parent else [activation.context]

    def moved(self, frame: types.FrameType) -> None:
        activation = self._activations.get(id(frame))
        if activation is None or activation.names.code is not frame.f_code:
            return
        statements, previous = activation.body.by_line.get(frame.f_lineno), activation.statements
        if not statements or (statements == previous and len(statements) == 1):
            return
        self._finish_statement(activation)
        self._statements_seen += 1
        self.is_cut_short = self._statements_seen > MOST_STATEMENTS
        activation.statements, activation.flow = statements, []
        header = statements[0]
        # A loop or a `with` block comes back to its header, which is not evaluated again.
        if isinstance(header.node, ast.For | ast.With) and any(last.is_under(header) for last in previous):
            return
        self._begin(activation, frame, statements)

    def _begin(self, activation: _Activation, frame: types.FrameType, statements: list[Statement]) -> None:
        self.log.at(frame)
        release = activation.names.look_at(frame)
        for index, statement in enumerate(statements):
            if index:
                self._apply_stores(activation)
            self._begin_statement(activation, statement)
        release()

    def _begin_statement(self, activation: _Activation, statement: Statement) -> None:
        peek, node = Peek(self.log, activation.names), statement.node
        peek.statement(node)
        effects, flow = peek.effects, peek.effects.flow
        has_reads = bool(flow)
        flow += [activation.context, activation.headers.get(statement.parent, []) if statement.parent else []]
        activation.flow.append(flow)
        activation.headers[statement] = flow
        if isinstance(node, ast.Return) or _yields(node):
            activation.result.append(flow)
        if isinstance(node, _BRANCHES) and has_reads and not effects.may_launch:
            effects.may_launch = self._branch_may_launch(activation, statement, flow)
        self._take(activation, effects)
        self._on_statement(effects)

    def _take(self, activation: _Activation, effects: Effects) -> None:
        if effects.may_launch:
            self._launching.append(activation.flow)
        for store in effects.stores:
            activation.stores.append((store.holder and id(store.holder.value), store.key))
            self._note_store(activation, store)
        for holder, length in effects.appended:
            if holder.read:
                self.appended.setdefault(holder.read, (length, self.log.line()))
        self._wait_for(activation, effects)

    def _wait_for(self, activation: _Activation, effects: Effects) -> None:
        known = {call.node for call in activation.waiting if call.node}
        activation.waiting += [_waiting(call) for call in effects.calls if call.node not in known]
        for callback in filter(_is_users, effects.callbacks):
            peek = Peek(self.log, activation.names)
            calls.invoke(peek, callback, CallArguments(unplaced=activation.flow), None)
            activation.flow.append(peek.effects.flow)
            activation.waiting += map(_waiting, peek.effects.calls)

    def _branch_may_launch(self, activation: _Activation, statement: Statement, flow: Flow) -> bool:
        """Tell whether either side of a branch may launch.

        If neither can, it matters only for the values it assigns.
        """
        if statement.may_launch:
            return True
        arms = UnseenCode(self._namespaces, stops_early=True)
        arms.read_statements(statements_under(statement.node), activation.names, _loop_targets(statement.node))
        if arms.leaves_early:
            # A branch that can return or break also controls the rest of the function.
            activation.context = [activation.context, flow]
            arms.read_statements(activation.body.nodes, activation.names, {})
        for store in arms.stores:
            if store.holder is None and store.key in activation.names.own:
                activation.names.definitions[store.key] = [activation.names.definition(store.key), flow]
            elif type(store.key) is str:
                self.log.decided.setdefault(store.key, []).append(flow)
        statement.may_launch = arms.may_launch
        return arms.may_launch

    def _note_store(self, activation: _Activation, store: Store) -> None:
        names, holder, key = activation.names, store.holder, store.key
        if holder is None:
            is_variable = key not in names.own and key not in names.code.co_freevars
            path = Path(key)
            if is_variable and names.namespace is not self._scope.variables.namespace:
                found = names.load_global(names.namespace, key, []).read
                if found:
                    self.stored[found.path], self.store_lines[found.path] = found.now, self.log.line()
            elif is_variable or names in self._namespaces.outer_frames[:1]:
                self.stored[path] = functools.partial(self._variable, key)
                self.store_lines[path] = self.log.line()
        elif holder.read:
            step = _step_to(holder.value, store)
            path = holder.read.path + step if step else holder.read.path
            self.store_lines[path] = self.log.line()
            if step or issubclass(type(holder.value), dict):
                self.stored[path] = functools.partial(holder.read.root.follow, path)
        if holder and type(key) is str and not store.is_attribute:
            self.log.stored_items.setdefault(key, []).append(activation.flow)

    def _variable(self, name: str) -> object:
        return self._scope.variables.current().get(name)

    def _apply_stores(self, activation: _Activation) -> None:
        """Apply the statement's stores. They count only from its end, because its callees still see the old values."""
        names, flow = activation.names, activation.flow
        for holder, key in activation.stores:
            if holder is None and key in names.own:
                names.definitions[key] = flow
                names.assigned.add(key)
            elif holder is None and key in names.code.co_freevars:
                self.log.decided.setdefault(key, []).append(flow)
            elif holder is None:
                self.log.stored[id(names.namespace), key] = flow
            elif key is None:
                self.log.stored.setdefault((holder, None), []).append(flow)
            else:
                self.log.stored[holder, key] = flow
        activation.stores.clear()

    def _finish_statement(self, activation: _Activation) -> None:
        """End a statement. Read the source of any call that was never seen to start: it ran compiled or in a thread."""
        if waiting := [call for call in map(_revived, activation.waiting) if call]:
            unseen = UnseenCode(self._namespaces)
            for call in waiting:
                unseen.read_call(call)
                call.result.append(unseen.flow)
            if unseen.may_launch:
                self._launching += [activation.flow, unseen.flow]
        activation.waiting.clear()
        activation.returned.clear()
        self._apply_stores(activation)

    def left(self, frame: types.FrameType, result: object) -> None:
        activation = self._activations.get(id(frame))
        if activation is None or activation.names.code is not frame.f_code:
            return
        self._finish_statement(activation)
        if not frame.f_code.co_flags & _RESUMABLE:
            del self._activations[id(frame)]
            if activation.caller and activation.node:
                self._use_result(activation.caller, activation.node, result, frame)

    def _use_result(self, caller: _Activation, node: ast.AST, result: object, frame: types.FrameType) -> None:
        """Evaluate the rest of the caller's statement now that a call has returned, as in `get_context().scale`."""
        statement = caller.statements[-1].node if caller.statements else None
        if statement is None or getattr(statement, "value", None) is node:
            return
        found = self.log.located(result, [])
        is_array = self.log.kind_of(result) is ValueKind.ARRAY
        read = found.read
        caller.returned[node] = (
            (lambda: ExprValue(read.now(), read)) if read else lambda: UNKNOWN if is_array else SCALAR
        )
        back = frame.f_back
        while back and self._activations.get(id(back)) is not caller:
            back = back.f_back
        if is_array or back is None:
            self._launching.append(caller.flow)
        elif self.log.kind_of(result) is not ValueKind.PLAIN:
            self.log.at(back)
            peek = Peek(self.log, caller.names, {key: get() for key, get in caller.returned.items()} | {node: found})
            release = caller.names.look_at(back)
            peek.statement(statement)
            caller.flow.append(peek.effects.flow)
            self._take(caller, peek.effects)
            release()

    def finish(self) -> None:
        """End with the capture. A branch that is still running only chose to end it, as `if step == 2: end()` does."""
        ending: set[int] = set()
        for activation in self._activations.values():
            self._finish_statement(activation)
            branch = activation.statements[0].parent if len(activation.statements) == 1 else None
            # A generator that has finished keeps its activation.
            is_running = not activation.names.code.co_flags & _RESUMABLE
            if is_running and branch and branch in activation.headers and isinstance(branch.node, ast.If):
                ending |= {id(activation.headers[branch]), id(activation.headers.get(activation.statements[0]))}
        self._launching = [flow for flow in self._launching if not (flow and id(flow[0]) in ending)]
        self._activations.clear()

    def relevant_reads(self, also: list[Read]) -> list[Read]:
        """Return, in order, the reads that the launching statements or the reads in `also` depend on."""
        changes = [self.log.stored.get((read.value_id, None), []) for read in also]
        reached = set(_reads_in([self._launching, also, changes]))
        return [read for read in self.log.reads if read in reached]


def _reads_in(flow: Flow) -> Iterator[Read]:
    pending, visited = [flow], {id(flow)}
    while pending:
        for source in pending.pop():
            if type(source) is Read:
                yield source
            elif source and id(source) not in visited:
                visited.add(id(source))
                pending.append(source)


def _without_values(argument: CallArgument) -> CallArgument:
    """Replace the argument's value by its id, which still tells one object's method call from another's."""
    return CallArgument(ExprValue(id(argument.given.value), argument.given.read), argument.flow)


def _waiting(call: FollowedCall) -> FollowedCall:
    """Return the call without its values. Holding them would keep freed arrays alive and change the graph's memory."""
    arguments = CallArguments(
        list(map(_without_values, call.arguments.positional)),
        {name: _without_values(argument) for name, argument in call.arguments.keywords.items()},
        call.arguments.unplaced,
    )
    function = call.function.value
    read = call.function.read
    kept = read.now if read else None
    if not function.__closure__:
        # A function with no closure holds nothing but its module, so it is safe to keep.
        kept = functools.partial(_itself, function)
    return call._replace(function=ExprValue(function.__code__, call.function.read), arguments=arguments, revive=kept)


def _itself(value: object) -> object:
    return value


def _revived(call: FollowedCall) -> FollowedCall | None:
    """Return a waiting call with its current values, or None if its function is gone."""
    function = call.revive and call.revive()
    if type(function) is not types.FunctionType:
        return None

    def revive(argument: CallArgument) -> CallArgument:
        read = argument.given.read
        return CallArgument(ExprValue(read.now(), read) if read else UNKNOWN, argument.flow)

    keywords = {name: revive(argument) for name, argument in call.arguments.keywords.items()}
    arguments = CallArguments(list(map(revive, call.arguments.positional)), keywords, call.arguments.unplaced)
    return call._replace(function=ExprValue(function, call.function.read), arguments=arguments)


def _receiver_id(call: FollowedCall) -> int | None:
    return call.arguments.positional[0].given.value if call.arguments.positional else None


def _is_users(callback: ExprValue) -> bool:
    function = callback.value.function if type(callback.value) is Method else callback.value
    return type(function) is types.FunctionType and is_followed_file(function.__code__.co_filename)


def _yields(node: ast.stmt) -> bool:
    return isinstance(getattr(node, "value", None), ast.Yield | ast.YieldFrom)


def _loop_targets(node: ast.stmt) -> dict[str, ExprValue]:
    names = ast.walk(node.target) if isinstance(node, ast.For | ast.AsyncFor) else ()
    return {name.id: UNKNOWN for name in names if isinstance(name, ast.Name)}


def _step_to(holder: Any, store: Store) -> PathStep | None:
    if store.key is None:
        return None
    if store.is_attribute:
        special = (library.attribute(holder, store.key) for library in integrations.loaded())
        return next((found[0] for found in special if found), values.attribute_step(holder, store.key, loose=False))
    if issubclass(type(holder), dict):
        return key_step(store.key, len(holder))
    base = sequence_base(type(holder))
    return PathStep(f"[{store.key}]", via=((base.__getitem__, store.key),)) if base and type(store.key) is int else None
