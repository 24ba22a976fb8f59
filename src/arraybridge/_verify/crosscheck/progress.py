"""The progress bar."""

import sys

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn


def progress_bar() -> Progress:
    """A bar on standard error that shows on a terminal only, and leaves nothing behind."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True, force_jupyter=False),
        disable=not (sys.stderr and sys.stderr.isatty()),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
