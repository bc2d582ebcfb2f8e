"""The dataset and the run last made from this directory, which a bare command takes."""

import os
from contextlib import suppress
from pathlib import Path

import click

from .output import print_stderr

STATE_DIRECTORY = Path(".dglsess")
CREATING_COMMANDS = {"dataset": "dglsess preprocess LOG", "run": "dglsess train MODEL"}


def record_latest(kind: str, path: Path) -> None:
    with suppress(OSError):  # a read-only working directory only costs the shortcut
        STATE_DIRECTORY.mkdir(exist_ok=True)
        temporary = STATE_DIRECTORY / f"{kind}.{os.getpid()}"
        temporary.write_bytes(os.fsencode(path))
        temporary.replace(STATE_DIRECTORY / kind)


def has_latest(kind: str) -> bool:
    """Return whether a dataset or run, by `kind`, has been made from the working directory."""
    return (STATE_DIRECTORY / kind).is_file()


def resolve_latest(kind: str, given: Path | None) -> Path:
    if given is not None:
        return given
    if not has_latest(kind):
        raise click.ClickException(
            f"No {kind} has been made from this directory. Name one, or run `{CREATING_COMMANDS[kind]}`."
        )
    path = Path(os.fsdecode((STATE_DIRECTORY / kind).read_bytes()))
    print_stderr(f"Using the latest {kind}: {path}")
    return path
