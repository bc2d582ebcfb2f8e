"""A run's references to its dataset: where it is stored, and which of its periods were learned."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path


def build_dataset_paths(run: Path, dataset: Path) -> list[str]:
    """Return the path of `dataset` relative to `run`, if there is one, and then its absolute path."""
    absolute = str(dataset.resolve())
    try:
        return [os.path.relpath(absolute, run.resolve()), absolute]
    except ValueError:  # on Windows, no relative path joins two drives
        return [absolute]


def resolve_dataset_paths(run: Path, stored_paths: Sequence[str]) -> Iterator[Path]:
    """Yield the paths from `build_dataset_paths` for the current location of `run`."""
    for stored_path in stored_paths:
        path = Path(os.path.normpath(run.resolve() / stored_path))
        yield path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def list_learned_periods(period_ends: Mapping[str, int], session_count: int) -> list[str]:
    """Return the names of the non-empty periods within a dataset's first `session_count` sessions."""
    starts = [0, *period_ends.values()]
    return [
        name for start, (name, end) in zip(starts, period_ends.items(), strict=False) if start < end <= session_count
    ]
