"""Durability: flushing files and directory entries to disk."""

import errno
import os
import sys
from pathlib import Path


def sync_file(path: Path) -> None:
    """Flush the content of the file `path` to disk."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def sync_directory(path: Path) -> None:
    """Flush the entries of the directory `path` to disk, where the platform and the file system support it."""
    if sys.platform == "win32":
        return
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
            raise


def create_directories(path: Path) -> None:
    """Create the directory `path` and its missing parents, durably."""
    missing = [directory for directory in (path, *path.parents) if not directory.exists()]
    if missing:
        path.mkdir(parents=True, exist_ok=True)
    for directory in missing:
        sync_directory(directory.parent)
