"""Atomic writes of single files."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dglsess.errors import DglsessError
from dglsess.storage.errors import attribute_write_errors
from dglsess.storage.locks import lock_path
from dglsess.storage.paths import get_partial_path
from dglsess.storage.sync import sync_directory, sync_file


@contextmanager
def write_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which replaces `path` unless the block raises.

    Raises:
        DglsessError: `path` is a directory, cannot be written, or is locked by another writer.
        OSError: The write failed, for example on a full disk. Its filename is `path`.
    """
    if path.is_dir():
        raise DglsessError(f"Cannot write the file {path}: it is a directory.")
    temp_path = get_partial_path(path)
    with lock_path(path), attribute_write_errors(path, temp_path):
        try:
            temp_path.unlink(missing_ok=True)  # from a killed writer
            yield temp_path
            sync_file(temp_path)
            temp_path.replace(path)
            sync_directory(path.parent)
        finally:
            with suppress(OSError):
                temp_path.unlink()
