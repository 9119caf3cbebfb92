"""Keeps OpenBLAS, which numpy's and scipy's wheels bring, to one thread.

Its threads spin between calls. On small matrices they gain nothing, and they would take CPUs from the runs that are
being measured on this machine. A variable in the environment would come too late, and would reach the user's commands.
"""

import contextlib
import ctypes
import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

# Modules that are linked against a BLAS. Looking a symbol up in one also searches the libraries that it needs.
_LINKED_MODULES = ("numpy.linalg._umath_linalg", "scipy.linalg._flapack")


class _ThreadSetting(NamedTuple):
    get: Callable[[], int]
    set: Callable[[int], object]


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Does nothing with another BLAS. numpy and scipy.linalg must have been imported."""
    with contextlib.ExitStack() as stack:
        for setting in _thread_settings():
            stack.callback(setting.set, setting.get())
            setting.set(1)
        yield


@functools.cache
def _thread_settings() -> list[_ThreadSetting]:
    settings = []
    for name in _LINKED_MODULES:
        path = getattr(sys.modules.get(name), "__file__", None)
        if path is None:
            continue
        library = ctypes.CDLL(path)
        for prefix, suffix in itertools.product(("scipy_openblas", "openblas"), ("", "64_")):
            getter = getattr(library, f"{prefix}_get_num_threads{suffix}", None)
            setter = getattr(library, f"{prefix}_set_num_threads{suffix}", None)
            if getter and setter:
                settings.append(_ThreadSetting(getter, setter))
    return settings
