"""Every error that the inspector raises on purpose."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .model.findings import Finding
    from .model.snapshot import Snapshot


class InspectorError(Exception):
    """The base of the inspector's errors. Its message says what happened, where, and what to do next."""


class OptionError(InspectorError, ValueError):
    """The request was wrong, and nothing ran."""


class FormatError(InspectorError):
    """A file is not a snapshot or a driver dump, or is damaged. `line` is where, if that is known."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class CaptureError(InspectorError):
    """The code could not be captured. `snapshot` holds the nodes recorded before `line` broke the capture."""

    def __init__(
        self,
        message: str,
        line: int | None = None,
        findings: Sequence["Finding"] = (),
        snapshot: "Snapshot | None" = None,
    ) -> None:
        super().__init__(message)
        self.line = line
        self.findings = list(findings)
        self.snapshot = snapshot


class ReplayError(InspectorError):
    """A replay was refused (see `findings`) or failed (`code` is CUDA's number, `node` the node if it is known)."""

    def __init__(
        self, message: str, code: int | None = None, node: int | None = None, findings: Sequence["Finding"] = ()
    ) -> None:
        super().__init__(message)
        self.code = code
        self.node = node
        self.findings = list(findings)


class DefaultStreamError(RuntimeError):
    """An operator was about to run on the default stream during a capture. The capture makes it a CaptureError."""
