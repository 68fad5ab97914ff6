"""What Skep needs from the interpreter: Ctrl-C, optional libraries, and a clean exit."""

from __future__ import annotations

import atexit
import importlib
import signal
import threading
import weakref
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._native import Session

_connections: weakref.WeakSet[Session] = weakref.WeakSet()


def ctrl_c_interrupts() -> bool:
    """Whether SIGINT would raise KeyboardInterrupt in this thread."""
    return (
        threading.get_ident() == threading.main_thread().ident
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )


def require(library: str) -> Any:
    """Imports a library that Skep can do without."""
    try:
        return importlib.import_module(library)
    except ModuleNotFoundError as missing:
        raise ModuleNotFoundError(
            f"this call needs {missing.name}: pip install {missing.name}, or use fetchall()",
            name=missing.name,
        ) from None


def close_at_exit(connection: Session) -> None:
    _connections.add(connection)


@atexit.register
def _close_connections() -> None:
    with ExitStack() as closing:
        for connection in list(_connections):
            closing.callback(connection.close)
