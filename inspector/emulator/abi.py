"""The driver's enums and struct layouts, as cuda.h defines them."""

from ctypes import Structure, c_int, c_ubyte, c_uint, c_uint64
from enum import IntEnum
from typing import Any


class Code(IntEnum):
    SUCCESS = 0
    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    NOT_INITIALIZED = 3
    INVALID_DEVICE = 101
    INVALID_IMAGE = 200
    INVALID_CONTEXT = 201
    INVALID_PTX = 218
    FILE_NOT_FOUND = 301
    INVALID_HANDLE = 400
    ILLEGAL_STATE = 401
    NOT_FOUND = 500
    NOT_READY = 600
    ILLEGAL_ADDRESS = 700
    LAUNCH_TIMEOUT = 702
    PEER_ACCESS_ALREADY_ENABLED = 704
    PEER_ACCESS_NOT_ENABLED = 705
    CONTEXT_IS_DESTROYED = 709
    ASSERT = 710
    MISALIGNED_ADDRESS = 716
    INVALID_PC = 718
    LAUNCH_FAILED = 719
    NOT_SUPPORTED = 801
    STREAM_CAPTURE_UNSUPPORTED = 900
    STREAM_CAPTURE_INVALIDATED = 901
    STREAM_CAPTURE_MERGE = 902
    STREAM_CAPTURE_UNMATCHED = 903
    STREAM_CAPTURE_UNJOINED = 904
    STREAM_CAPTURE_ISOLATION = 905
    STREAM_CAPTURE_IMPLICIT = 906
    CAPTURED_EVENT = 907
    STREAM_CAPTURE_WRONG_THREAD = 908
    TIMEOUT = 909
    GRAPH_EXEC_UPDATE_FAILURE = 910
    UNKNOWN = 999


class NodeType(IntEnum):
    KERNEL = 0
    MEMCPY = 1
    MEMSET = 2
    HOST = 3
    GRAPH = 4
    EMPTY = 5
    WAIT_EVENT = 6
    EVENT_RECORD = 7
    EXT_SEMAS_SIGNAL = 8
    EXT_SEMAS_WAIT = 9
    MEM_ALLOC = 10
    MEM_FREE = 11
    BATCH_MEM_OP = 12
    CONDITIONAL = 13
    MEMCPY_BATCH = 14


class MemoryType(IntEnum):
    HOST = 1
    DEVICE = 2
    ARRAY = 3
    UNIFIED = 4


class CaptureMode(IntEnum):
    GLOBAL = 0
    THREAD_LOCAL = 1
    RELAXED = 2


class Attribute(IntEnum):
    COOPERATIVE = 2
    CLUSTER_DIMENSION = 4
    PROGRAMMATIC_STREAM_SERIALIZATION = 6
    PRIORITY = 8
    DEVICE_UPDATABLE = 13


class ExecUpdateResult(IntEnum):
    SUCCESS = 0
    ERROR = 1
    ERROR_TOPOLOGY_CHANGED = 2
    ERROR_NODE_TYPE_CHANGED = 3
    ERROR_PARAMETERS_CHANGED = 5
    ERROR_NOT_SUPPORTED = 6
    ERROR_ATTRIBUTES_CHANGED = 8


class ConditionalType(IntEnum):
    IF = 0
    WHILE = 1
    SWITCH = 2


def _fields(ctype: Any, names: str) -> list[Any]:
    return [(name, ctype) for name in names.split()]


_LAUNCH_SIZE: list[Any] = [("grid", c_uint * 3), ("block", c_uint * 3), ("shared_bytes", c_uint)]


class KernelParams(Structure):
    _fields_ = [("function", c_uint64), *_LAUNCH_SIZE, *_fields(c_uint64, "params extra kernel context")]


class LaunchConfig(Structure):
    _fields_ = [*_LAUNCH_SIZE, *_fields(c_uint64, "stream attributes"), ("attribute_count", c_uint)]


class LaunchAttribute(Structure):
    _fields_ = [("id", c_int), ("pad", c_int), ("value", c_ubyte * 64)]


class CopySide(Structure):
    _fields_ = [
        *_fields(c_uint64, "x y z lod"),
        ("type", c_int),
        *_fields(c_uint64, "host device array reserved pitch height"),
    ]


class MemcpyParams(Structure):
    _fields_ = [("src", CopySide), ("dst", CopySide), *_fields(c_uint64, "width height depth")]


class CopySide2D(Structure):
    _fields_ = [*_fields(c_uint64, "x y"), ("type", c_int), *_fields(c_uint64, "host device array pitch")]


class Memcpy2DParams(Structure):
    _fields_ = [("src", CopySide2D), ("dst", CopySide2D), *_fields(c_uint64, "width height")]


class MemsetParams(Structure):
    _fields_ = [
        *_fields(c_uint64, "dst pitch"),
        *_fields(c_uint, "value element_size"),
        *_fields(c_uint64, "width height"),
    ]


class HostParams(Structure):
    _fields_ = _fields(c_uint64, "function user_data")


class AllocParams(Structure):
    _fields_ = [("pool_properties", c_ubyte * 88), *_fields(c_uint64, "access access_count nbytes address")]


class MemoryOperation(Structure):
    _fields_ = [("operation", c_int), *_fields(c_uint64, "address value flags alias pad")]


class BatchParams(Structure):
    _fields_ = [("context", c_uint64), ("count", c_uint), ("operations", c_uint64), ("flags", c_uint)]


class MemcpyBatchParams(Structure):
    _fields_ = _fields(c_uint64, "count targets sources sizes")


class SemaphoreParams(Structure):
    _fields_ = [*_fields(c_uint64, "semaphores params"), ("count", c_uint)]


class ConditionalParams(Structure):
    _fields_ = [("handle", c_uint64), ("type", c_int), ("size", c_uint), *_fields(c_uint64, "bodies context")]


class InstantiateParams(Structure):
    _fields_ = [*_fields(c_uint64, "flags upload_stream error_node"), ("result", c_int)]


class UpdateInfo(Structure):
    _fields_ = [("result", c_int), *_fields(c_uint64, "error_node error_from_node")]


class EdgeData(Structure):
    _fields_ = [*_fields(c_ubyte, "from_port to_port type"), ("reserved", c_ubyte * 5)]
