"""Settings of the whole process: its kernel, its threads, and what Ctrl-C does to a server."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from .. import _core
from ..errors import SettingError
from .arguments import choice, positive_count


def kernels() -> list[str]:
    """The names of the kernels that this processor can run. All give the same answers."""
    return _core.kernels()


def configure(kernel: str | None = None, threads: int | None = None) -> None:
    """Sets the kernel and the number of threads for every gallery in this process.

    This overrides `VEILMATCH_KERNEL` and `VEILMATCH_THREADS`. `None` leaves a setting as it is,
    and the kernel `auto` is the fastest.
    """
    _core.configure(
        None if kernel is None else choice(kernel, "kernel", ["auto", *kernels()], SettingError),
        None if threads is None else positive_count(threads, "threads", SettingError),
    )


@contextmanager
def no_keyboard_interrupt() -> Iterator[None]:
    """The core passes SIGINT on to the handler it finds, and Python's would raise afterwards."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        if previous is not None:
            signal.signal(signal.SIGINT, previous)
