"""Name the work that went to another device than the capture's."""

from ..driver import availability, memory
from ..integrations.observations import OtherDeviceOperator
from ..model.facts import OtherDevice
from ..variables.scan import Scan
from ..variables.usage import VariableUsage


def of_operator(stray: OtherDeviceOperator | None, captured: int, scan: Scan) -> OtherDevice | None:
    if stray is None:
        return None
    names = {array.address: path.name for path, array in reversed(scan.arrays) if array.address in stray.addresses}
    line = next((line for _, line in stray.stack), None)
    return OtherDevice(stray.device, captured, line, tuple(sorted(names.values())))


def of_variables(captured: int, scan: Scan, usage: VariableUsage) -> OtherDevice | None:
    """Explain an empty graph whose library reports no operators, if all the code's arrays are on one other device."""
    if availability.device_count() < 2:
        return None
    arrays = [(path, array) for path, array in scan.arrays if path.root in usage.reads and not array.on_host]
    devices = {allocation.device for _, array in arrays if (allocation := memory.allocation_at(array.address))}
    if len(devices) != 1 or captured in devices:
        return None
    return OtherDevice(devices.pop(), captured, usage.reads[arrays[0][0].root], tuple(path.name for path, _ in arrays))
