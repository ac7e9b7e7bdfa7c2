"""Progress on standard error: bars on a terminal, a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from vestige.core import files

SECONDS_BETWEEN_LINES = 15

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True, emoji=False)

Advance = Callable[[float], None]

_whole: ContextVar[Callable[[], float] | None] = ContextVar("seconds left in all", default=None)
_notices: ContextVar[tuple[Path, ...]] = ContextVar("files that waiting processes read", default=())


@contextmanager
def counting_down(seconds_left: Callable[[], float]) -> Iterator[None]:
    """Each stage then also says how long the whole has to go."""
    token = _whole.set(seconds_left)
    try:
        yield
    finally:
        _whole.reset(token)


@contextmanager
def posted_at(notice: Path) -> Iterator[None]:
    """Progress also goes to this file, for a process that waits for the work."""
    token = _notices.set((*_notices.get(), notice))
    try:
        yield
    finally:
        _notices.reset(token)
        notice.unlink(missing_ok=True)


@contextmanager
def progress(title: str, total: float, done: float = 0, shown: bool = True) -> Iterator[Advance]:
    """Yields a function that records so much more work as done."""
    if not shown:
        yield lambda amount: None
        return
    has_bars, done_at_start = console.is_terminal or console.is_jupyter, done
    left = TimeRemainingColumn(elapsed_when_finished=True), TextColumn("{task.fields[whole]}")
    columns = TextColumn("{task.description:<32}", markup=False), BarColumn(), TaskProgressColumn(), *left
    bars, start = Progress(*columns, console=console, refresh_per_second=2), time.monotonic()
    task, last_line = bars.add_task(title, total=total, completed=int(done), whole=_in_all(0)), start

    def advance(amount: float) -> None:
        nonlocal done, last_line
        done += amount
        bars.advance(task, amount)
        if (now := time.monotonic()) - last_line >= SECONDS_BETWEEN_LINES and done_at_start < done < total:
            last_line, seconds_left = now, (now - start) * (total - done) / (done - done_at_start)
            line = f"{title}: {done / total:.0%}, {duration(seconds_left)} left"
            for notice in _notices.get():
                files.write(notice, line.encode(), "shareable")
            bars.update(task, whole=(whole := _in_all(seconds_left)))
            if not has_bars:
                console.print(f"{line} {whole}".rstrip())

    with bars if has_bars else nullcontext():
        yield advance
        bars.update(task, completed=total, whole="")
    if not has_bars:
        console.print(f"{title}: done in {duration(time.monotonic() - start)}")


def _in_all(stage: float) -> str:
    """Nothing once the forecast is used up."""
    seconds = whole() if (whole := _whole.get()) else 0
    return f"({duration(seconds)} in all)" if seconds > stage else ""


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
