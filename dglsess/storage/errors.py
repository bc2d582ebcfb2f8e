"""Classification of I/O and allocation errors, so that a message names the true cause."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dglsess.errors import DglsessError

DISK_FULL_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# torch, CUDA, safetensors and `threading` report a failed allocation only in the text of a generic exception.
OUT_OF_MEMORY_PATTERN = re.compile(
    r"out of memory|can(no|')t allocate memory|not enough memory|bad_alloc|ALLOC_FAILED|can't start new thread",
    re.IGNORECASE,
)


class OutputInUseError(DglsessError):
    """The output exists or is locked by another writer. It is raised before any work is done."""


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` reports a failed allocation."""
    if isinstance(error, OSError) and error.errno:
        return error.errno == errno.ENOMEM
    if isinstance(error, RuntimeError | OSError):
        return OUT_OF_MEMORY_PATTERN.search(str(error)) is not None
    return isinstance(error, MemoryError)


def format_error(error: BaseException) -> str:
    """Return an exception's type and the first line of its message."""
    first_line = str(error).strip().partition("\n")[0]
    return type(error).__name__ + (f": {first_line}" if first_line else "")


def format_path(path: str | os.PathLike[str]) -> str:
    """Return `path` as printable text, with the bytes that are not UTF-8 escaped."""
    return os.fsencode(path).decode(errors="backslashreplace")


@contextmanager
def attribute_write_errors(output: Path, temp_path: Path) -> Iterator[None]:
    """Name `output` in an OSError that concerns `temp_path`, or that reports a full disk and names no file."""
    try:
        yield
    except OSError as error:
        if isinstance(error.filename, str | os.PathLike):
            concerns_output = Path(error.filename).absolute().is_relative_to(temp_path.absolute())
        else:
            concerns_output = error.errno in DISK_FULL_CODES
        if concerns_output:
            raise OSError(error.errno, error.strerror, str(output)) from error
        raise
