"""Holding `net.lock` in the methods of `Net` that make several calls to the compiled binding."""

import functools
import threading
from collections.abc import Callable
from typing import Any


def serialize_methods(net_class: Any) -> None:
    for name in ("forward", "backward"):
        setattr(net_class, name, _hold_lock(_copy_if_shared(getattr(net_class, name))))
    for name in ("forward_all", "forward_backward_all"):
        setattr(net_class, name, _hold_lock(getattr(net_class, name)))


def _hold_lock(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call_method(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        # The thread is recorded before it waits, so that the running call already returns copies.
        vars(self).setdefault("_thread_ids", set()).add(threading.get_ident())
        with self.lock:
            return method(self, *arguments, **keywords)

    return call_method


def _copy_if_shared(method: Callable[..., Any]) -> Callable[..., Any]:
    """`method` returns views of blobs, which another thread's call would overwrite."""

    @functools.wraps(method)
    def call_method(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        views = method(self, *arguments, **keywords)
        if len(self._thread_ids) == 1:
            return views
        return {name: view.copy() for name, view in views.items()}

    return call_method
