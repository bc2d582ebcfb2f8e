"""The names of the working files of an output: its lock, draft, partial file and checkpoint.

They are siblings of an output that does not exist yet. Those of an existing directory are inside it, because
it may be a mount point, whose parent is another file system and may be read-only.
"""

import hashlib
import os
import re
from pathlib import Path

INNER_NAME = "dglsess"  # replaces the output's name in the working files inside it
MAX_NAME_BYTES = 200  # leaves space for a prefix or suffix within the usual limit of 255
WORKING_NAME_PATTERN = re.compile(r"\..+\.(lock|draft-[0-9a-f]{8})|\.partial-.+|.+\.checkpoint", re.DOTALL)


def get_lock_path(path: Path) -> Path:
    """Return the lock file beside `path`."""
    return path.with_name(f".{_shorten_name(path.name)}.lock")


def get_draft_path(path: Path, token: str) -> Path:
    """Return the draft directory beside `path` that has this `token`."""
    return path.with_name(f".{_shorten_name(path.name)}.draft-{token}")


def get_partial_path(path: Path) -> Path:
    """Return the temporary file beside `path`. It keeps the suffix, which selects a figure's format."""
    return path.with_name(f".partial-{_shorten_name(path.name)}")


def get_checkpoint_paths(run: Path) -> list[Path]:
    """Return the paths at which `run` may have a checkpoint. A new checkpoint goes to the first."""
    sibling = Path(f"{run.absolute()}.checkpoint")
    return [run.absolute() / f"{INNER_NAME}.checkpoint", sibling] if run.is_dir() else [sibling]


def is_working_name(name: str) -> bool:
    """Return whether `name` has the form of a lock, draft, partial file or checkpoint."""
    return WORKING_NAME_PATTERN.fullmatch(name) is not None


def is_inner_working_name(name: str) -> bool:
    """Return whether `name` is a working file of the directory that contains it."""
    return is_working_name(name) and name.removeprefix(".partial-").removeprefix(".").startswith(f"{INNER_NAME}.")


def _shorten_name(name: str) -> str:
    encoded = os.fsencode(name)
    return name if len(encoded) <= MAX_NAME_BYTES else hashlib.sha256(encoded).hexdigest()[:16] + name[-16:]
