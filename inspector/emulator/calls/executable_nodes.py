"""Changing one node of an executable graph."""

from .. import work
from ..editing import replace_work
from ..entry_points import OutInt, Uint, entry
from ..executables import Executable
from ..graphs import Node
from ..handles import require
from .node import READERS, work_in_union


def _register_setting(kind: str) -> None:
    @entry(f"cuGraphExec{kind}NodeSetParams")
    def set_params(executable: Executable, node: Node, params: int) -> None:
        require(params)
        replace_work(executable.twin_to_change(node), READERS[kind](params))


for _kind in ("Kernel", "Memcpy", "Memset", "Host"):
    _register_setting(_kind)


@entry()
def cuGraphExecNodeSetParams(executable: Executable, node: Node, params: int) -> None:
    replace_work(executable.twin_to_change(node), work_in_union(params))


@entry()
def cuGraphNodeSetEnabled(executable: Executable, node: Node, is_enabled: Uint) -> None:
    require(isinstance(node.work, work.Kernel | work.Memcpy | work.Memset))
    executable.twin_to_change(node).is_enabled = bool(is_enabled)
    executable.has_switched_nodes = True


@entry()
def cuGraphNodeGetEnabled(executable: Executable, node: Node, out: OutInt) -> None:
    out.set(executable.twin_of(node).is_enabled)
