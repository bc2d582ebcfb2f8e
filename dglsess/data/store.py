"""Default output paths."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from dglsess.storage.paths import get_checkpoint_paths


def fresh_path(stem: Path | str, suffix: str = "") -> Path:
    """Return the first of `generate_fresh_paths`. The path is not reserved."""
    return next(generate_fresh_paths(stem, suffix))


def generate_fresh_paths(stem: Path | str, suffix: str = "") -> Iterator[Path]:
    """Yield `stem`, `stem-2`, `stem-3` and so on with `suffix`, except those that exist or have a checkpoint.

    Concurrent commands get the same paths, so each takes the first that it can lock or create exclusively.
    """
    for number in itertools.count(1):
        path = Path(f"{stem}{f'-{number}' * (number > 1)}{suffix}")
        if not any(map(os.path.lexists, [path, *get_checkpoint_paths(path)])):
            yield path
