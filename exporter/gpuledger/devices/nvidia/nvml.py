"""The gateway to NVML: the only module that imports pynvml."""

import ctypes
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pynvml

api: Any = pynvml
DriverError: Any = pynvml.NVMLError

_NO_READING = {
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_NO_PERMISSION,
    pynvml.NVML_ERROR_NOT_FOUND,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_INSUFFICIENT_SIZE,
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
    pynvml.NVML_ERROR_NO_DATA,
}
_CARD_IS_GONE = {
    pynvml.NVML_ERROR_UNINITIALIZED,
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED,
    pynvml.NVML_ERROR_GPU_IS_LOST,
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH,
}
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")


def start() -> None:
    # The loader remembers which directories were missing when the daemon started, as a driver container's is.
    for directory in filter(os.path.isabs, os.environ.get("LD_LIBRARY_PATH", "").split(":")):
        with suppress(OSError):
            pynvml.nvmlLib = pynvml.nvmlLib or ctypes.CDLL(f"{directory}/libnvidia-ml.so.1")
    pynvml.nvmlInit()


def if_supported(call: Callable[..., Any], *args: object) -> Any:
    """The answer, or None where the card has no such reading. Any real failure is raised."""
    try:
        return call(*args)
    except DriverError as error:
        if error.value in _NO_READING:
            return None
        raise


def optional(call: Callable[..., Any], *args: object) -> Any:
    """The answer or None, so that one broken sensor does not take its card down."""
    try:
        return call(*args)
    except DriverError as error:
        if error.value in _CARD_IS_GONE:
            raise
    except UnicodeDecodeError:
        pass
    return None


def is_refused(call: Callable[..., Any], *args: object) -> bool:
    """For lack of permission."""
    try:
        call(*args)
    except DriverError as error:
        raise_if_gone(error.value)
        return bool(error.value == pynvml.NVML_ERROR_NO_PERMISSION)
    return False


def check(code: int) -> None:
    if code:
        raise DriverError(code)


def raise_if_gone(code: int) -> None:
    """As `optional`, for a function's result."""
    if code in _CARD_IS_GONE:
        raise DriverError(code)


def function(name: str) -> Any:
    """The library's own, for the few calls of every cycle whose wrappers in pynvml cost more than all else."""
    return pynvml._nvmlGetFunctionPointer(name)


def number(value_type: int, value: Any) -> float | None:
    """Unpack an nvmlValue_t."""
    return getattr(value, _VALUE_MEMBERS[value_type]) if value_type < len(_VALUE_MEMBERS) else None


def describe(error: Any) -> str:
    if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
        return "libnvidia-ml.so.1 not found: no NVIDIA driver is installed"
    if error.value == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
        return "driver/library version mismatch: reload the kernel module or reboot"
    return f"{error} (NVML error {error.value})"
