"""Parse why torch skipped CUDA graphs for a function. torch and its compile cache keep only a sentence."""

import re

from ....model import wording
from ....model.compiled import Reason, ReasonKind
from ....model.location import Location
from .sources import place_in

# The kind of reason, by a phrase of torch's message.
_KINDS = {
    "input storage mutation": ReasonKind.SWAPPED_STORAGE,
    "re-recording limit": ReasonKind.RECORDING_LIMIT,
    "control flow operator": ReasonKind.CONTROL_FLOW,
    "MemPool": ReasonKind.OWN_POOL,
    "multiple devices": ReasonKind.SEVERAL_DEVICES,
    "requires the caching allocator": ReasonKind.NO_CACHING,
    "cpp-wrapper": ReasonKind.CPP_WRAPPER,
    "cpu device": ReasonKind.CPU_WORK,
    "boolean indexing": ReasonKind.BOOLEAN_INDEX,
}
_SETTINGS = ("override_cudagraphs", "cudagraph_skip_dynamic_graphs", "bisector")
_LONGEST = 300


def reason_in(message: str, own_file: str | None) -> Reason:
    words, stack = (*re.split(r"\.? ?Found from ?:?", message, maxsplit=1), "")[:2]
    place = place_in(stack, own_file)
    if kind := next((kind for phrase, kind in _KINDS.items() if phrase in words), None):
        return Reason(kind, place=place)
    if setting := next((name for name in _SETTINGS if name in words), None):
        return chosen(setting)
    if "mutated inputs" in words:
        return Reason(ReasonKind.MUTATED_INPUT, "tensor", place)
    if operator := re.search(r"incompatible op \(?([^\s()]+)", words):
        return Reason(ReasonKind.UNCAPTURABLE, f"`{operator[1]}`", place)
    return unknown(words, place)


def chosen(setting: str) -> Reason:
    return Reason(ReasonKind.CHOSEN, f"`{setting}`", is_harmless=True)


def unknown(words: str, place: Location | None = None) -> Reason:
    plain = " ".join(words.replace("skipping cudagraphs due to ", "").split()).removesuffix(".")
    return Reason(ReasonKind.UNKNOWN, f'"{wording.clipped(plain, _LONGEST)}"', place)
