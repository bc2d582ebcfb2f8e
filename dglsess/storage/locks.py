"""Exclusive write locks. The operating system releases one when its process ends, so none is ever stale."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from dglsess.errors import DglsessError
from dglsess.storage.errors import OutputInUseError, format_path
from dglsess.storage.paths import INNER_NAME, get_lock_path
from dglsess.storage.sync import create_directories

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

UNSUPPORTED_CODES = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP)


@contextmanager
def lock_path(path: Path) -> Iterator[None]:
    """Hold the write lock of the file or directory `path`, and create its parent directories.

    Raises:
        OutputInUseError: Another process or thread holds the lock.
        DglsessError: `path` cannot be written.
    """
    with ExitStack() as stack:
        try:
            target = Path(os.path.realpath(path, strict=os.path.ALLOW_MISSING))
            # A writer that started before the directory was created holds the sibling lock.
            if not target.is_dir() or (target.name and get_lock_path(target).exists()):
                create_directories(target.parent)
                stack.enter_context(_lock_file(get_lock_path(target)))
            if target.is_dir():
                stack.enter_context(_lock_file(get_lock_path(target / INNER_NAME)))
        except BlockingIOError:
            raise OutputInUseError(
                f"Another command is writing {format_path(path)}. Wait until it ends, or choose another -o."
            ) from None
        except OSError as error:
            raise DglsessError(f"Cannot write {format_path(path)}: {error.strerror}.") from error
        yield


@contextmanager
def _lock_file(path: Path) -> Iterator[None]:
    """Lock `path`, which exists only while it is locked, or raise BlockingIOError."""
    while True:
        with open(_open_lock_file(path), "rb", buffering=0) as file:
            _acquire_lock(file.fileno())
            if not _is_linked(file.fileno(), path):
                continue  # the previous holder deleted the file between our open and our lock
            try:
                yield
            finally:
                if sys.platform == "win32":
                    file.close()  # Windows deletes only a file that no process has open
                with suppress(OSError):
                    path.unlink()
            return


def _open_lock_file(path: Path) -> int:
    try:
        return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)  # NFS locks only a file that is open for writing
    except PermissionError:
        if not path.exists():
            raise
        return os.open(path, os.O_RDONLY)  # another user's


def _acquire_lock(descriptor: int) -> None:
    try:
        if sys.platform == "win32":
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except PermissionError as error:  # how Windows and SMB report a held lock
        raise BlockingIOError from error
    except OSError as error:
        if error.errno not in UNSUPPORTED_CODES:  # a file system without locks remains usable by one writer
            raise


def _is_linked(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False
