"""The layout of each kernel's parameters, read from the compiled code that a library ships."""

import ctypes
import functools
import struct
from collections.abc import Iterator
from typing import Any

from .modules import Parameter

Layouts = dict[str, list[Parameter]]

_ELF, _ARCHITECTURE, _ZSTD = 2, 90, 0x8000
_PARAMETER, _LARGE_PARAMETER, _SIZED = 0x17, 0x45, 4


def _read(form: str, address: int | bytes) -> tuple[Any, ...]:
    return struct.unpack(form, ctypes.string_at(address, struct.calcsize(form)))


@functools.cache
def layouts_in_fatbin(wrapper: int) -> Layouts:
    import zstandard

    (start,) = _read("<8xQ", wrapper)
    header, size = _read("<6xHQ", start)
    at = start + header
    found: Layouts = {}
    while at < start + header + size:
        kind, skip, stored, packed, architecture, flags, whole = _read("<H2xIQI8xI8xQ8xQ", at)
        if kind == _ELF and architecture == _ARCHITECTURE:
            data = ctypes.string_at(at + skip, packed or stored)
            found |= layouts_in_cubin(zstandard.decompress(data, whole) if flags & _ZSTD else data)
        at += skip + stored
    return found


def cubin_at(address: int | bytes) -> bytes:
    """Return the cubin at an address.

    An ELF file ends with its table of sections or of segments, which gives its size.
    """
    segments, sections, segment_size, segment_count, section_size, section_count = _read("<32xQQ6x4H", address)
    return ctypes.string_at(
        address, max(segments + segment_size * segment_count, sections + section_size * section_count)
    )


def layouts_in_cubin(elf: bytes) -> Layouts:
    table, size, count, names = struct.unpack_from("<40xQ10x3H", elf)
    sections = [struct.unpack_from("<I20xQQ", elf, table + size * index) for index in range(count)]
    found = {}
    for name_at, start, length in sections:
        name_at += sections[names][1]
        name = elf[name_at : elf.index(0, name_at)].decode()
        if name.startswith(".nv.info."):
            found[name.removeprefix(".nv.info.")] = sorted(
                _parameters(elf[start : start + length]), key=lambda parameter: parameter.offset
            )
    return found


def _parameters(info: bytes) -> Iterator[Parameter]:
    at = 0
    while at < len(info):
        form, attribute, size = struct.unpack_from("<BBH", info, at)
        if attribute in (_PARAMETER, _LARGE_PARAMETER):
            offset, bits = struct.unpack_from("<6xHI", info, at + 4)
            yield Parameter(offset, bits >> 18 if attribute == _PARAMETER else bits & 0xFFFF)
        at += 4 + (size if form == _SIZED else 0)
