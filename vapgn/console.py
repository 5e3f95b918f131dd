"""Progress bars and status messages. They use standard error; standard output is for results."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

console = Console(stderr=True, markup=False, emoji=False, highlight=False)


def print_status(message: str) -> None:
    console.print(message, soft_wrap=True)


def create_progress_bar() -> Progress:
    """Shown only on a terminal and erased at the end, so that it never clutters a message."""
    description = TextColumn("{task.description}", markup=False)
    columns = description, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    return Progress(
        *columns,
        console=console,
        refresh_per_second=2,
        disable=not console.is_terminal,
        transient=True,
    )
