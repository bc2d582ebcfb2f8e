"""The terminal: results on standard output, notes and progress on standard error."""

import json
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

import dglsess.progress

LOG_INTERVAL_SECONDS = 30  # seconds between progress lines where there is no terminal to draw on

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON alone on standard output.")
device_option = click.option("--device", default="cpu", show_default=True, help="cpu, cuda or cuda:N.")


def _is_quiet() -> bool:
    """Under torchrun, only the first process speaks."""
    return os.environ.get("RANK", "0") != "0" and "WORLD_SIZE" in os.environ


def create_console(stderr: bool = False) -> Console:
    """Ids and names are the user's text, never markup."""
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False, quiet=_is_quiet())
    if not console.is_terminal:
        console.width = 200
    return console


@contextmanager
def report_stdout_errors() -> Iterator[None]:
    """Report an OSError in the block as a failure to write standard output."""
    try:
        yield
    except BrokenPipeError:
        raise  # Click exits silently on it
    except OSError as error:
        with suppress(OSError), Path(os.devnull).open("wb") as null:
            os.dup2(null.fileno(), sys.stdout.fileno())  # otherwise the flush at exit fails again, with a traceback
        raise click.ClickException(f"Cannot write to standard output: {error.strerror or error}.") from error


@report_stdout_errors()
def print_text(text: str, style: str | None = None) -> None:
    create_console().print(escape_control_characters(text), style=style, soft_wrap=True)


def print_stderr(text: str) -> None:
    create_console(stderr=True).print(escape_control_characters(text), style="dim", soft_wrap=True)


def print_json(value: Any) -> None:
    print_lines([json.dumps(value)])


def print_lines(lines: Iterable[str]) -> None:
    """Plain lines, many to a write: each write makes this thread queue behind those that produce the lines."""
    lines = iter(lines)
    while not _is_quiet() and (chunk := list(islice(lines, 100))):
        with report_stdout_errors():
            click.echo("\n".join(chunk))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> None:
    """The first `text_columns` columns align left, the others right."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(header):
        table.add_column(
            Text(escape_control_characters(name)), justify="left" if index < text_columns else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(
            *(Text(f"{cell:,}" if isinstance(cell, int) else escape_control_characters(str(cell))) for cell in row)
        )
    with report_stdout_errors():
        create_console().print(table)


def escape_control_characters(text: str) -> str:
    """Control characters in a log's text must not steer the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def format_percent(fraction: float, interval: tuple[float, float] | None = None) -> str:
    return f"{100 * fraction:.2f}" + (f" ({100 * interval[0]:.1f}–{100 * interval[1]:.1f})" if interval else "")


@contextmanager
def show_progress() -> Iterator[dglsess.progress.Progress]:
    """A bar for each task, with its rate and the time left."""
    console = create_console(stderr=True)
    columns = (
        TextColumn("{task.description:<14}"),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[rate]}"),
    )
    tasks: dict[str, TaskID] = {}
    logged = time.monotonic()
    with Progress(
        *columns,
        TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as bars:

        def report(name: str, done: int, total: int) -> None:
            nonlocal logged
            if name not in tasks:
                tasks[name] = bars.add_task(name, rate="")
            task = bars.tasks[tasks[name]]
            if done < task.completed:
                bars.reset(task.id)
            rate = f"{task.speed:,.0f}/s" if task.speed and total > 1000 else ""
            bars.update(task.id, completed=done, total=total, rate=rate)
            if not console.is_terminal and time.monotonic() - logged > LOG_INTERVAL_SECONDS:
                logged = time.monotonic()
                print_stderr(f"{name}: {task.percentage:.0f}% {rate}, {task.time_remaining or 0:.0f} s left")

        yield report
