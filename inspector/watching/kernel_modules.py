"""Infer which module a compiled kernel's output belongs to, from its line and from the weights that it uses."""

import functools
import inspect
import os

from ..model.location import Location
from ..model.nodes import module_path
from ..model.snapshot import Snapshot
from ..variables.files import MOST_FRAMES, users_frames
from ..variables.scan import scan_frame


def modules_of_kernels(snapshot: Snapshot) -> dict[int, str]:
    """Return each node's module. The user's frames, whose variables lead to the modules, must be on the stack.

    Layers of one class share their lines, so the last weight that was used tells which of them is running.
    """
    scans = [scan_frame(frame) for frame in reversed(users_frames()[:MOST_FRAMES])]
    names = {key: name for scan in reversed(scans) for key, name in scan.names.items()}
    classes = {
        names[scan.ids[path]]: kind for scan in scans for path, kind in scan.kinds.items() if scan.ids[path] in names
    }
    arrays = ((array, scan.ids.get(path.holder)) for scan in scans for path, array in scan.arrays if path.steps)
    owners = {array.address: names[holder] for array, holder in arrays if holder in names}

    @functools.cache
    def modules_with(place: Location) -> list[str]:
        having = {kind for kind in set(classes.values()) if _is_in_forward(place, kind)}
        return [name for name, kind in classes.items() if kind in having]

    found, last_owner = {}, ""
    for number, node in enumerate(snapshot.nodes):
        used = [owners[use.address] for use in node["uses"] if use.address in owners]
        last_owner = used[-1] if used else last_owner
        candidates = modules_with(node["frames"][-1]) if node.get("frames") else []
        nearness = [len(os.path.commonprefix([module_path(name), module_path(last_owner)])) for name in candidates]
        if candidates and nearness.count(max(nearness)) == 1:
            module = candidates[nearness.index(max(nearness))]
            # torch's own layers have no line of the user's, and show only by their weights.
            is_layer = "operator" in node and used and module in module_path(last_owner)
            found[number] = last_owner if is_layer else module
        elif "operator" in node and used:
            found[number] = last_owner
    return found


def _is_in_forward(place: Location, kind: type) -> bool:
    forward = inspect.getattr_static(kind, "forward", None)
    code = getattr(inspect.unwrap(forward), "__code__", None) if inspect.isfunction(forward) else None
    return (
        code is not None and code.co_filename == place.file and any(line == place.line for *_, line in code.co_lines())
    )
