"""Reports the nodes of a live graph whose memory use the driver does not reveal."""

from ..model.findings import Gap
from ..model.mentions import describe_nodes
from ..model.nodes import is_device_updatable, is_unread
from ..model.snapshot import Snapshot


def unread_nodes(snapshot: Snapshot) -> list[Gap]:
    gaps = []
    if unread := [number for number, node in enumerate(snapshot.nodes) if is_unread(node) and node["kind"] != "kernel"]:
        message = f"The memory that is used by {describe_nodes(snapshot, unread)} could not be read from the driver."
        gaps.append(Gap(message, "skipped-check"))
    if updatable := [number for number, node in enumerate(snapshot.nodes) if is_device_updatable(node)]:
        message = f"The arguments of {describe_nodes(snapshot, updatable)} may be changed on the device, unseen."
        gaps.append(Gap(message, "limit"))
    return gaps
