"""Keep the list of active watches, and keep the libraries hooked for as long as there is one."""

import contextlib
import functools
import sys
import threading
from typing import Any

import wrapt

from .. import integrations
from ..errors import InspectorError
from ..model.findings import Finding
from ..rules import watch_failed
from ..shield import Shield
from ..variables.files import counting_as_source
from .log import Log


class Subscriptions:
    """The active watches. The hooks report to `listener`, whether a library is imported before a watch or during it."""

    def __init__(self, listener: Any) -> None:
        self.lock = threading.RLock()
        self.logs: list[Log] = []
        self._listener = listener
        self._hooks, self._source = contextlib.ExitStack(), contextlib.ExitStack()
        self._hooked: set[tuple[str, str]] = set()
        self._awaited: set[str] = set()
        # A watch that begins later must report these failures too.
        self._hook_failures: list[Finding] = []

    def add(self, log: Log) -> None:
        with self.lock:
            self.logs.append(log)
            self._count_source()
            for finding in self._hook_failures:
                log.add_fault(finding)
            for name, module in integrations.WATCHED.items():
                if module in sys.modules:
                    self._hook(name)
                elif name not in self._awaited:
                    self._awaited.add(name)
                    wrapt.register_post_import_hook(functools.partial(self._hook, name), module)

    def remove(self, log: Log) -> None:
        with self.lock:
            self.logs[:] = [other for other in self.logs if other is not log]
            self._count_source()
            if not self.logs:
                self._hooks.close()
                self._hooked.clear()
                self._hook_failures.clear()

    def _count_source(self) -> None:
        self._source.close()
        self._source.enter_context(counting_as_source([package for log in self.logs for package in log.source]))

    def _hook(self, name: str, module: object = None) -> None:
        with self.lock:
            kinds = ["watching"] if self.logs else []
            if any(log.operators for log in self.logs):
                kinds.append("watching_work")
            for kind in kinds:
                if (name, kind) in self._hooked:
                    continue
                self._hooked.add((name, kind))
                with Shield(lambda error: self._hook_failures.append(self.failed(error))):
                    self._install(integrations.adapter_of(name), kind)

    def _install(self, library: integrations.Library, kind: str) -> None:
        if kind == "watching":
            missing = (name.sentence for name in library.private_names.missing if name.loss.breaks_watch)
            self._hook_failures += [self.failed(InspectorError(sentence)) for sentence in missing]
        work = self._listener.work
        library.hide_from_compiler(type(work).touching, type(work).launched)
        self._hooks.enter_context(
            library.watching(self._listener) if kind == "watching" else library.watching_work(work)
        )

    def failed(self, error: Exception) -> Finding:
        """Report a hook's failure as a finding."""
        cause = str(error) if isinstance(error, InspectorError) else f"{type(error).__name__}: {error}"
        finding = watch_failed.finding(cause)
        for log in self.logs:
            # Not even a closed standard error may reach the program.
            with contextlib.suppress(Exception):
                log.add_fault(finding)
        return finding
