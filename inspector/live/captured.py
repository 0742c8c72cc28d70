"""A graph that the inspector captured itself."""

from ..capturing.capture import Capture, run_capture
from ..capturing.options import Options
from ..capturing.program import Program
from ..driver.context import Context
from ..model import wording
from ..variables.scope import Variables
from .resident import Candidate, ResidentGraph


class CapturedGraph(ResidentGraph):
    """A graph made from a cell or a function, which can be run or captured again."""

    program: Program

    def __init__(self, program: Program, capture: Capture) -> None:
        super().__init__(capture.handle, capture.bound, capture.observed, program.variables)
        self.program, self.output = program, capture.output
        self._handle, self._held_bytes = capture.handle, capture.observed.held_bytes

    @property
    def handle(self) -> int:
        return self._handle

    @property
    def status(self) -> str:
        launches = f"replayed {self.launches:,}×" if self.launches else "not replayed yet"
        return f"{launches} · holds {wording.size(self._held_bytes) if self._held_bytes else 'no memory of its own'}"

    @property
    def is_unwritten(self) -> bool:
        return not self.launches

    def remake(self, options: Options, variables: Variables) -> Candidate:
        __tracebackhide__ = True
        return capture_graph(self.program, options, self.context)


def capture_graph(program: Program, options: Options, context: Context | None = None) -> Candidate:
    __tracebackhide__ = True
    capture = run_capture(program, options, options.name or program.name, context)
    return Candidate(CapturedGraph(program, capture), capture.undo)
