"""The user's functions that run in a capture, and the variables of theirs that the capturing code cannot name."""

import types
from collections.abc import Callable

from ..variables import bytecode
from ..variables.files import users_frames
from ..variables.scope import MISSING, FrameVariables, Scope, Variables
from ..variables.usage import Usage


class CalledFunctions:
    """`on_new_variables` hears of those that join the scope's, before the function that uses them has run."""

    def __init__(self, scope: Scope, usage: Usage, on_new_variables: Callable[[list[str]], None]) -> None:
        self.codes: dict[types.CodeType, None] = {}
        self._scope, self._usage, self._on_new_variables = scope, usage, on_new_variables
        self._roots: dict[tuple[int, str], str] = {}
        self._own = {id(inner) for code in scope.codes for inner in bytecode.with_nested(code)}
        self._locals = set(scope.variables.cells)
        for code in scope.codes:
            self._locals.update(code.co_varnames, code.co_cellvars, code.co_freevars)
        self._callers = (
            [(frame.f_code, FrameVariables(frame, any_call=True)) for frame in users_frames()] if scope.lines else []
        )

    def entered(self, frame: types.FrameType) -> None:
        if frame.f_code in self.codes or frame.f_code in self._scope.codes:
            return
        self.codes[code := frame.f_code] = None
        known = len(self._roots)
        used = dict.fromkeys(each[:2] for each in bytecode.mentions(code) if each.kind in ("global", "free"))
        roots = {
            (kind, name): root
            for kind, name in used
            if (root := self._global(frame.f_globals, name) if kind == "global" else self._free(code, name))
        }
        self._usage.add_call(code, roots)
        if new := list(self._roots.values())[known:]:
            self._on_new_variables(new)

    def _global(self, namespace: dict[str, object], name: str) -> str | None:
        if namespace is self._scope.variables.namespace and name not in self._locals:
            # The first scan looked into no module that the capturing code itself does not mention.
            if isinstance(namespace.get(name), types.ModuleType) and name not in self._usage.reads:
                self._roots[id(namespace), name] = name
            return name
        if name not in namespace:
            return None
        module = str(namespace.get("__name__")).rpartition(".")[2]
        is_callers = any(variables.namespace is namespace for _, variables in self._callers)
        return self._adopt(id(namespace), Variables(namespace), name, f"{module}.{name}", is_callers)

    def _free(self, code: types.CodeType, name: str) -> str | None:
        """It belongs to the function around this one. Once that has returned, only a closure leads to it."""
        if id(code) in self._own:
            return name if name in self._locals else None
        for caller, variables in self._callers:
            if name in caller.co_cellvars and any(each is code for each in bytecode.with_nested(caller)):
                variables.remember_locals()
                return self._adopt(id(caller), variables, name, f"{caller.co_name}.<{name}>", True)
        return None

    def _adopt(self, key: int, home: Variables, name: str, qualified: str, may_be_bare: bool) -> str:
        if (key, name) not in self._roots:
            variables = self._scope.variables
            is_free = may_be_bare and name not in self._locals and variables.current().get(name) is MISSING
            self._roots[key, name] = root = name if is_free else qualified
            variables.foreign[root] = home, name
        return self._roots[key, name]
