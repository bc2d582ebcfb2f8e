"""Opening delimited text. DuckDB's sniffer loses rows silently, so the dialect is explicit, from the header."""

import dataclasses
import itertools
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from dglsess.data.options import Reading
from dglsess.errors import DglsessError
from dglsess.ingestion.csv_records import MAX_LINE_BYTES, LineEndingError, RecordCounter, split_line
from dglsess.ingestion.database import Database, quote_literal
from dglsess.ingestion.read_errors import ENCODING_ADVICE, EmptySourceError, build_long_line_error
from dglsess.ingestion.source_columns import Column
from dglsess.ingestion.source_table import Scan, SourceTable, build_source_table
from dglsess.ingestion.text_files import copy_as_utf8, needs_copy, quote_path

HEAD_LINE_COUNT = 50  # the header is among the first lines
DELIMITERS = ",\t;|"


class _Line(NamedTuple):
    number: int  # from 1
    delimiter: str
    cells: list[str]


def open_csv(
    database: Database, file: Path, reading: Reading, is_header: Callable[[Sequence[str]], bool]
) -> SourceTable:
    """Open a delimited file. Its header is the first line whose cells `is_header` accepts.

    Raises:
        DglsessError: The file is empty, its quoting is broken, a line is too long, or most rows are ragged.
    """
    source = str(file)
    copy_file = partial(copy_as_utf8, database, file, reading.encoding, MAX_LINE_BYTES)
    path = copy_file() if needs_copy(file, reading.encoding) else file
    lines = _read_head(source, path)
    candidates = [max(splits, key=lambda line: len(line.cells)) for splits in lines[: 1 if reading.header else None]]
    header = next((line for line in candidates if is_header(line.cells)), None)
    number, delimiter, cells = header or _find_typical_line(lines)
    names = list(reading.header) if reading.header and not header else [cell.strip() for cell in cells]
    if len(names) != len(cells):
        raise DglsessError(f"--header names {len(names)} columns, but {source} has {len(cells)}.")

    # An unusual header, such as that of a Snowplow table, is a header too. The formats without one begin with an id.
    has_header = bool(header) or (len(lines) > 1 and not reading.header and not cells[0].isdigit())
    skip_count = number if has_header else 0
    if any('"' in cell for line in candidates if line.number < skip_count for cell in line.cells):
        path = _blank_title_lines(database, path, skip_count - 1)
    try:
        (counter := RecordCounter(source, delimiter, len(names))).count_file(path, skip_count)
    except LineEndingError:
        path = copy_file()
        (counter := RecordCounter(source, delimiter, len(names))).count_file(path, skip_count)
    if counter.ragged_count * 2 > counter.record_count:
        raise DglsessError(
            f"Most rows of {source} do not fit the header: {counter.ragged_count:,} of {counter.record_count:,} "
            f"do not have {len(names)} cells separated by {delimiter!r}, first at line {counter.first_ragged_line:,}."
        )
    columns = (Column(name, f"cell{index}", may_hold_json=True) for index, name in enumerate(names))
    table = build_source_table(source, _build_scan(path, counter, skip_count), columns)
    return table if has_header or reading.header else dataclasses.replace(table, first_row=tuple(names))


def _read_head(source: str, path: Path) -> list[list[_Line]]:
    """Return the first lines that are not blank, each split by every delimiter."""
    lines = []
    with path.open(encoding="utf-8-sig") as file:
        for number in range(1, HEAD_LINE_COUNT + 1):
            text = file.readline(MAX_LINE_BYTES + 1).removesuffix("\n")
            if text.count("\0") * 4 > len(text):  # UTF-16 without a byte-order mark
                raise DglsessError(f"{source} {ENCODING_ADVICE}")
            if len(text) > MAX_LINE_BYTES:
                raise build_long_line_error(source, number, MAX_LINE_BYTES)
            if text.strip():
                lines.append([_Line(number, delimiter, split_line(text, delimiter)) for delimiter in DELIMITERS])
        if not lines and any(chunk.strip() for chunk in iter(partial(file.read, 1 << 20), "")):
            raise DglsessError(f"{source} has no header in its first {HEAD_LINE_COUNT} lines.")
    if not lines:
        raise EmptySourceError(source)
    return lines


def _blank_title_lines(database: Database, path: Path, line_count: int) -> Path:
    """Return a copy whose first lines are blank. DuckDB's `skip` would follow an open quote in them."""
    with (
        path.open(encoding="utf-8-sig") as original,
        tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", newline="", dir=database.temp_directory, delete=False
        ) as copy,
    ):
        copy.writelines("\n" for _ in itertools.islice(original, line_count))
        shutil.copyfileobj(original, copy)
    return Path(copy.name)


def _find_typical_line(lines: list[list[_Line]]) -> _Line:
    """Return the first line with the most frequent delimiter and cell count, for a file without a usual header."""
    splits = [line for splits in lines for line in splits]
    counts = Counter((line.delimiter, len(line.cells)) for line in splits if len(line.cells) > 1)
    return max(splits, key=lambda line: (counts[line.delimiter, len(line.cells)], len(line.cells)))


def _build_scan(path: Path, counter: RecordCounter, skip_count: int) -> Scan:
    """`ignore_errors` skips the ragged rows, and the row count shows whether it skipped any other."""
    columns = ", ".join(f"cell{index}: 'VARCHAR'" for index in range(counter.column_count))
    arguments = (
        f"{quote_path(path)}, auto_detect = false, header = false, hive_partitioning = false, compression = 'none', "
        f"""delim = {quote_literal(counter.delimiter)}, quote = '"', escape = '"', comment = '', """
        f"new_line = '{r'\r\n' if counter.is_crlf else r'\n'}', skip = {skip_count}, ignore_errors = true, "
        f"max_line_size = {1 << MAX_LINE_BYTES.bit_length()}, columns = {{{columns}}}"
    )
    return Scan(
        f"FROM read_csv({arguments})",
        counter.record_count - counter.ragged_count,
        counter.ragged_count,
        serial_sql=f"FROM read_csv({arguments}, parallel = false)",
        diagnose=partial(_validate_encoding, counter.source, path),
    )


def _validate_encoding(source: str, path: Path) -> None:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                line.decode()
            except UnicodeError as error:
                raise DglsessError(f"Line {number:,} of {source} {ENCODING_ADVICE}") from error
