"""Classifies the functions that captured code calls: those to follow, those that only log, and the rest."""

import functools
import sys
import types
from typing import Any

from ... import integrations
from ..files import REPORTING_PACKAGES, is_followed_file


def is_followed_function(value: object) -> bool:
    return type(value) is types.FunctionType and is_followed_file(value.__code__.co_filename)


def is_followed_module(module: object) -> bool:
    """Tell whether a module's code is followed. One with no file or spec is a notebook's, or was created by hand."""
    about = vars(module) if module else {}
    return is_followed_file(about["__file__"]) if about.get("__file__") else not about.get("__spec__")


def is_followed_class(kind: type) -> bool:
    module = str(kind.__module__)
    return not is_standard(module) and is_followed_module(sys.modules.get(module))


def module_of(callee: Any) -> str:
    """Return the name of the module that defines a function, a class or a built-in method."""
    if isinstance(callee, types.MethodDescriptorType | types.WrapperDescriptorType):
        return str(callee.__objclass__.__module__)
    if type(callee) is types.BuiltinFunctionType:
        return callee.__module__ or str(type(callee.__self__).__module__)
    is_definition = type(callee) is types.FunctionType or issubclass(type(callee), type)
    return str((callee if is_definition else type(callee)).__module__)


def is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


def launches_host_function(method: str) -> bool:
    return any(method in library.host_function_launchers for library in integrations.loaded())


def only_reports(callee: object) -> bool:
    """Tell whether the callee only prints, logs, times or labels, so that its arguments cannot reach the GPU."""
    return callee is print or _only_reports(module_of(callee))


@functools.lru_cache(maxsize=1024)
def _only_reports(module: str) -> bool:
    labelling = (api.module for library in integrations.loaded() for api in library.range_apis)
    return module.partition(".")[0] in REPORTING_PACKAGES or module in labelling
