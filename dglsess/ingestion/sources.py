"""Which files and frames a log consists of, in which order, and which columns their paths hold."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from dglsess.errors import DglsessError
from dglsess.ingestion.text_files import DECOMPRESSORS
from dglsess.storage.manifests import MANIFEST

CODEC_SUFFIXES = (*DECOMPRESSORS, ".snappy", ".lz4", ".brotli")
PARQUET_SUFFIXES = (".parquet", ".pq")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
LOG_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".inter", *PARQUET_SUFFIXES, *JSON_SUFFIXES)
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# Table formats whose metadata selects the current data files, by a glob that matches in the table's root directory.
VERSIONED_TABLES = {"Delta Lake": "_delta_log", "Iceberg": "metadata/*.metadata.json*", "Hudi": ".hoodie"}


@dataclass(frozen=True)
class Source:
    """A file, a data frame, or a directory of SR-GNN's pickles."""

    content: Any  # a Path or a frame
    partitions: Mapping[str, str | None] = field(default_factory=dict)  # from `name=value` directories
    is_from_directory: bool = False  # found by listing an input directory, not named by the user


def expand_sources(inputs: Any, skipped_files: list[str] | None = None) -> dict[Any, Source]:
    """Return the sources that paths, directories, globs and frames stand for, by resolved path or frame id.

    The entries of a directory that are not part of the log are appended to `skipped_files`.

    Raises:
        DglsessError: An input is missing or unreadable, or it is a table format that needs its own reader.
    """
    inputs = _undo_shell_order(list(inputs) if isinstance(inputs, list | tuple) else [inputs])
    # A shell expands `log/*/*.csv` itself, so the directories that tell the inputs apart hold partitions too.
    parents = [_get_absolute_parts(value)[:-1] for value in inputs if _is_path(value)]
    common_length = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*parents, strict=False))))
    sources: dict[Any, Source] = {}
    checked: set[Path] = set()
    for value in inputs:
        if not _is_path(value):
            sources[id(value)] = Source(value)
            continue
        is_literal = bool(value) and os.path.exists(value)  # noqa: PTH110
        for path in [Path(value)] if is_literal else _expand_glob(os.fspath(value)):
            is_directory = path.is_dir() and not is_srgnn(path)
            _validate_not_versioned(path if is_directory else path.parent, checked)
            for file in _list_files(path, skipped_files, checked) if is_directory else [path]:
                parts = _get_absolute_parts(file)[common_length:] if is_literal else file.parts
                sources.setdefault(file.resolve(), Source(file, _parse_partitions(parts[:-1]), is_directory))
    if not sources:
        raise DglsessError("No log was given.")
    return sources


def is_srgnn(content: Any) -> bool:
    """Return whether `content` is a directory of SR-GNN's pickles."""
    if not isinstance(content, Path) or not os.path.isfile(content / "test.txt"):  # noqa: PTH113
        return False
    with (content / "test.txt").open("rb") as file:
        return file.read(2).startswith((b"\x80", b"(("))


def get_format_suffix(path: Path) -> str:
    """Return the suffix that tells a file's format, before any compression suffix."""
    return (path.with_suffix("") if path.suffix.lower() in CODEC_SUFFIXES else path).suffix.lower()


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _get_absolute_parts(path: Any) -> tuple[str, ...]:
    return Path(os.path.abspath(path)).parts  # noqa: PTH100 (`resolve` would replace the names of links)


def _get_natural_key(path: Any) -> tuple[list[list[Any]], str]:
    """Return a sort key that compares runs of digits as numbers, so that day2 precedes day10."""
    tokens = [re.split(r"([0-9]+)", part) for part in Path(path).parts]
    return [[int(token) if index % 2 else token for index, token in enumerate(part)] for part in tokens], str(path)


def _undo_shell_order(inputs: list[Any]) -> list[Any]:
    """Return paths that are sorted as a shell sorts a glob's matches in natural order. Any other order is kept."""
    if not all(map(_is_path, inputs)):
        return inputs
    names = list(map(os.fspath, inputs))
    collated = [re.sub(r"[\W_]", "", name).casefold() for name in names]  # most locales ignore case and punctuation
    # Sorting as the shell did must leave only numbers to reorder.
    if names == sorted(names) or collated == sorted(collated):
        first_indices: dict[str, int] = {}
        for index, name in enumerate(names):
            first_indices.setdefault(re.split("[0-9]", name)[0], index)
        return sorted(names, key=lambda name: (first_indices[re.split("[0-9]", name)[0]], _get_natural_key(name)))
    return inputs


def _expand_glob(pattern: str) -> list[Path]:
    for parent in Path(pattern).parents:  # `glob` ignores a directory that it cannot list
        if glob.has_magic(str(parent)):
            for match in glob.glob(f"{parent}{os.sep}", recursive=True):  # noqa: PTH207
                _list_directory(Path(match))
    matches = glob.glob(pattern, recursive=True)  # noqa: PTH207
    if not matches:
        raise DglsessError(f"There is no file {pattern or repr(pattern)}.")
    return sorted(map(Path, matches), key=_get_natural_key)


def _parse_partitions(directories: tuple[str, ...]) -> dict[str, str | None]:
    pairs = [directory.split("=", 1) for directory in directories if "=" in directory[1:]]
    return {unquote(name): None if value == HIVE_NULL else unquote(value) for name, value in pairs}


def _validate_not_versioned(directory: Path, checked: set[Path]) -> None:
    """Raise if `directory` is in a Delta Lake, Iceberg or Hudi table. `checked` holds the directories that are not."""
    resolved = directory.resolve()
    for root in (resolved, *resolved.parents):
        if root in checked:
            return
        checked.add(root)
        for name, pattern in VERSIONED_TABLES.items():
            if any(root.glob(pattern)):
                raise DglsessError(
                    f"{root} is a table in the {name} format, whose files include deleted and replaced rows. "
                    "Export its current rows as Parquet, or pass them as a data frame from Python."
                )


def _list_directory(directory: Path) -> list[Path]:
    try:
        return list(directory.iterdir())
    except OSError as error:
        raise DglsessError(f"Cannot list the directory {directory}: {error.strerror}.") from error


def _list_files(root: Path, skipped_files: list[str] | None, checked: set[Path]) -> list[Path]:
    """Return the log files under `root` in natural order. Skipping an unknown file could lose rows, so it raises."""
    visited = {root.resolve(), *root.resolve().parents}  # a link to one of these is a loop
    skipped: list[Path] = []

    def walk_directory(directory: Path) -> Iterator[Path]:
        _validate_not_versioned(directory, checked)
        # Links come last, so that a partition is reached through its own name.
        for path in sorted(_list_directory(directory), key=lambda path: (path.is_symlink(), _get_natural_key(path))):
            if _is_auxiliary(path) or (path.is_dir() and path.resolve() in visited):
                skipped.append(path)
            elif path.is_dir():
                visited.add(path.resolve())
                yield from walk_directory(path)
            elif not path.is_file():
                raise DglsessError(f"Cannot read {path}: it is a broken link, a special file, or access is denied.")
            elif get_format_suffix(path) in LOG_SUFFIXES or path.stat().st_size:
                yield path
            else:
                skipped.append(path)

    files = sorted(walk_directory(root), key=_get_natural_key)
    if not files:
        raise DglsessError(f"The directory {root} holds no log.")
    if unknown := [path for path in files if get_format_suffix(path) not in LOG_SUFFIXES]:
        raise DglsessError(f"Is {unknown[0]} part of the log? Name the files with a glob, such as '{root}/*.csv'.")
    if skipped_files is not None:
        skipped_files += map(str, skipped)
    return files


def _is_auxiliary(path: Path) -> bool:
    """Return whether `path` is hidden, a writer's marker, a README or license, or a dataset or run."""
    if path.name.startswith(".") or (path.name.startswith("_") and "=" not in path.name):
        return True
    if path.is_dir():
        return (path / MANIFEST).is_file() and any(path.glob("files-*"))
    note = re.match(r"(readme|licen[cs]e)\b", path.name, re.IGNORECASE)
    return bool(note and (get_format_suffix(path) not in LOG_SUFFIXES or path.name[note.end() :].lower() == ".txt"))
