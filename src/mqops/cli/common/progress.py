"""A progress bar on stderr, shown only to a person at a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mqops.cli.common.console import Console
from mqops.support.text import printable


@contextmanager
def progress(console: Console, label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes how many more items are done."""
    if not console.stderr.isatty():
        yield lambda _: None
        return
    from rich import progress as bars
    from rich.console import Console as RichConsole

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        console=RichConsole(file=console.stderr),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(printable(label), total=total)
        yield lambda done: bar.advance(task, done)
