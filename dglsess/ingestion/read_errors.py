"""Translating the exceptions of DuckDB, codecs and decompressors into messages about one source."""

import lzma
import re
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager

import duckdb

from dglsess.errors import DglsessError
from dglsess.ingestion.database import get_first_line

ENCODING_ADVICE = "is not UTF-8 text. Name its encoding, for example --encoding cp1252 or --encoding utf-16."


class EmptySourceError(DglsessError):
    """A file holds neither a header nor a record."""

    def __init__(self, source: str) -> None:
        super().__init__(f"{source} is empty.")


def build_long_line_error(source: str, line_number: int, max_bytes: int) -> DglsessError:
    """Return the error for a line that is longer than `max_bytes`."""
    return DglsessError(f"Line {line_number:,} of {source} is over the limit of {max_bytes:,} bytes.")


@contextmanager
def translate_read_errors(source: str) -> Iterator[None]:
    """Raise a `DglsessError` that names `source` for any failure that its content or its permissions cause."""
    try:
        yield
    except duckdb.OutOfMemoryException:
        raise
    except UnicodeError as error:
        raise DglsessError(f"{source} {ENCODING_ADVICE}") from error
    except OSError as error:
        if error.errno and not isinstance(error, PermissionError):  # such as a full disk; gzip and bz2 set no errno
            raise
        raise DglsessError(f"Cannot read {source}: {error.strerror or error}.") from error
    except (duckdb.Error, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        # DuckDB names the file that it opened, which may be a temporary copy.
        message = re.sub(r'^Invalid Input Error: | in file ".*?"', "", get_first_line(error))
        if "invalid utf-8" in message.lower():
            raise DglsessError(f"{source} {ENCODING_ADVICE}") from error
        raise DglsessError(f"Cannot read {source}: {message[:300]}") from error
