"""The options of `%%cudagraph` and `cgi.capture`."""

import dataclasses
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from ..errors import OptionError

MODES = ("relaxed", "thread_local", "global")


class CaptureOptions(TypedDict, total=False):
    """The keywords of `cgi.capture`."""

    name: str | None
    warmup: int
    replay: int
    mode: Literal["relaxed", "thread_local", "global"]
    stream: object
    device: int | None
    retain: bool
    ops: bool
    eager: bool


@dataclass(frozen=True)
class Options:
    """The options of one capture, checked and with their defaults."""

    name: str | None = None
    warmup: int = 0
    replay: int = 0
    mode: str = "relaxed"
    stream: object = None
    device: int | None = None
    retain: bool = True
    ops: bool = True
    eager: bool = False

    def __post_init__(self) -> None:
        for option in ("warmup", "replay", "device"):
            if option != "device" or self.device is not None:
                check_count(option, getattr(self, option), 0)
        if self.mode not in MODES:
            raise OptionError(f"The mode must be relaxed, thread_local or global, not {self.mode!r}.")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "Options":
        """Build options from keywords. `replay=True` means one replay."""
        known = [option.name for option in dataclasses.fields(cls)]
        for key in keywords:
            if key not in known:
                raise OptionError(f"There is no option {key!r}; the options are {', '.join(known)}.")
        if type(keywords.get("replay")) is bool:
            keywords = {**keywords, "replay": int(keywords["replay"])}
        return cls(**keywords)


def check_count(what: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise OptionError(f"The value of {what} must be a whole number from {least} up, not {value!r}.")
