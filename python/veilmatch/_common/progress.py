"""A progress bar that appears on a terminal once the work has proved long."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_DELAY_SECONDS = 0.5


@contextmanager
def progress_bar(
    label: str, total: int | None, *, shown: bool = True
) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar. With no `total`, the bar only shows activity."""
    if not (shown and sys.stderr and sys.stderr.isatty()):
        yield lambda _: None
        return

    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        # Rich moves redirected lines to the bar's stream, so piped results must be left alone.
        redirect_stdout=bool(sys.stdout and sys.stdout.isatty()),
    )
    task = bar.add_task(label, total=total)
    delay = threading.Timer(_DELAY_SECONDS, bar.start)
    delay.start()
    try:
        yield lambda steps: bar.advance(task, steps)
    finally:
        delay.cancel()
        delay.join()
        if bar.live.is_started:
            bar.stop()
