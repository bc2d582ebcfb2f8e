"""Decompressing and decoding a text file into a temporary copy that DuckDB reads reliably."""

import bz2
import glob
import gzip
import lzma
import tempfile
from collections.abc import Callable
from compression import zstd
from pathlib import Path
from typing import IO, Any

from dglsess.errors import DglsessError
from dglsess.ingestion.database import Database, quote_literal
from dglsess.ingestion.read_errors import build_long_line_error

DECOMPRESSORS: dict[str, Callable[..., IO[Any]]] = {
    ".gz": gzip.open,
    ".gzip": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
    ".zstd": zstd.open,
}
COPY_CHUNK_SIZE = 1 << 20


def quote_path(path: Path) -> str:
    """Return `path` as an SQL literal, with its wildcards escaped because DuckDB expands them in any path."""
    return quote_literal(glob.escape(str(path.absolute())))


def needs_copy(path: Path, encoding: str | None) -> bool:
    """Return whether `path` is compressed, re-encoded or a pipe. DuckDB accepts a truncated archive as complete."""
    return bool(encoding) or path.suffix.lower() in DECOMPRESSORS or not path.is_file()


def copy_as_utf8(
    database: Database, path: Path, encoding: str | None, max_line_bytes: int, allow_array: bool = False
) -> Path:
    """Return a temporary copy of `path`: uncompressed, in UTF-8 without a byte-order mark, with LF line endings.

    Raises:
        DglsessError: A line has over `max_line_bytes` characters. With `allow_array`, a JSON array's line may.
    """
    try:
        original = DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding or "utf-8")
    except LookupError as error:
        raise DglsessError(f"Unknown --encoding {encoding!r}. Try cp1252, latin-1 or utf-16.") from error
    with original, tempfile.NamedTemporaryFile("wb", dir=database.temp_directory, delete=False) as copy:
        chunk = original.read(COPY_CHUNK_SIZE).removeprefix("\ufeff")
        is_array = allow_array and chunk.lstrip().startswith("[")
        line_length = 0
        while chunk:
            if (last_newline := chunk.rfind("\n")) >= 0:
                line_length = -last_newline - 1
            line_length += len(chunk)
            if line_length > max_line_bytes and not is_array:
                copy.flush()
                with Path(copy.name).open("rb") as written:
                    line_number = 1 + sum(line.endswith(b"\n") for line in written)
                raise build_long_line_error(str(path), line_number, max_line_bytes)
            copy.write(chunk.encode())
            chunk = original.read(COPY_CHUNK_SIZE)
    return Path(copy.name)
