"""Counting and validating the records of delimited text in one pass over its bytes, independently of DuckDB."""

import codecs
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dglsess.errors import DglsessError
from dglsess.ingestion.read_errors import build_long_line_error

MAX_LINE_BYTES = 2_000_000
BLOCK_SIZE = 1 << 18  # small enough for the masks to stay in the CPU cache
LF, CR, QUOTE, SPACE = b'\n\r" '


class LineEndingError(Exception):
    """A file's line endings are neither all LF nor all CRLF, which DuckDB requires."""


def split_line(line: str, delimiter: str) -> list[str]:
    """Return the cells of one line. A quote that does not enclose a whole cell is text."""
    mark = re.escape(delimiter)
    pattern = f'{mark}(?: ?"((?:[^"]++|"")*+)" *(?={mark}|$)|([^{mark}]*))'
    return [quoted.replace('""', '"') or plain for quoted, plain in re.findall(pattern, delimiter + line)]


@dataclass
class RecordCounter:
    """The counts of one file's records, by DuckDB's rules for quotes, blank lines and trailing delimiters."""

    source: str
    delimiter: str
    column_count: int
    line_count: int = 0  # the lines before the current block
    record_count: int = 0  # ragged ones included
    ragged_count: int = 0
    first_ragged_line: int = 0
    is_crlf: bool = False

    def count_file(self, path: Path, skip_count: int) -> None:
        """Count the records after the first `skip_count` lines.

        Raises:
            DglsessError: A line is too long, or the quoting is broken.
            LineEndingError: The line endings need to be normalized first.
        """
        with path.open("rb") as file:
            self.is_crlf = file.readline(MAX_LINE_BYTES).endswith(b"\r\n")
            file.seek(0)
            if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
                file.seek(0)
            skipped = b"".join(file.readline(MAX_LINE_BYTES) for _ in range(skip_count))
            self._validate_line_endings(skipped, skipped.count(b"\n"))
            self.line_count, remainder = skip_count, b""
            while block := file.read(BLOCK_SIZE):
                remainder = self._count_block(remainder + block)
                if len(remainder) > MAX_LINE_BYTES + 1:
                    break
        if remainder:
            remainder = self._count_block(remainder + (b"\r\n" if self.is_crlf else b"\n"))
        if remainder:
            raise DglsessError(
                f"Line {self.line_count + 1:,} of {self.source} has a quote that is not closed "
                f"before the end of the file or within the limit of {MAX_LINE_BYTES:,} bytes."
            )

    def _count_block(self, block: bytes) -> bytes:
        """Count the complete records of a block that begins with a record, and return the bytes after them."""
        size = block.rfind(b"\n") + 1
        if not size:
            return block
        data = np.frombuffer(block, np.uint8, size)
        newlines = np.flatnonzero(data == LF)
        self._validate_line_endings(block, len(newlines))
        is_delimiter = data == ord(self.delimiter)
        if b'"' not in block and size <= MAX_LINE_BYTES and self._has_regular_lines(is_delimiter, newlines):
            self.record_count += len(newlines)
            self.line_count += len(newlines)
            return block[size:]
        delimiters, ends = np.flatnonzero(is_delimiter), newlines
        if b'"' in block:
            quotes = self._find_enclosing_quotes(block, data)
            is_quoted = np.searchsorted(quotes, newlines) % 2 == 1
            if is_quoted.any():
                self._validate_line_breaks(block, newlines, is_quoted, delimiters)
                ends = newlines[~is_quoted]
            delimiters = _remove_quoted_positions(delimiters, quotes)
        if not len(ends):
            return block
        lengths = np.diff(ends, prepend=-1) - 1 - self.is_crlf
        if lengths.max() > MAX_LINE_BYTES:
            index = np.argmax(lengths > MAX_LINE_BYTES)
            line_number = self._get_line_number(block, ends[index] - lengths[index])
            raise build_long_line_error(self.source, line_number, MAX_LINE_BYTES)
        self.record_count += int(np.count_nonzero(lengths)) if self.column_count > 1 else len(ends)
        if not self._has_regular_records(delimiters, ends):
            self._count_ragged_records(block, delimiters, ends - self.is_crlf, lengths)
        self.line_count += int(np.searchsorted(newlines, ends[-1])) + 1
        return block[ends[-1] + 1 :]

    def _validate_line_endings(self, block: bytes, newline_count: int) -> None:
        if not self.is_crlf:
            if b"\r" in block:
                raise LineEndingError
            return
        data = np.frombuffer(block, np.uint8)
        returns = np.flatnonzero(data[:-1] == CR)
        if len(returns) != newline_count or (data[returns + 1] != LF).any():
            raise LineEndingError

    def _has_regular_lines(self, is_delimiter: np.ndarray, newlines: np.ndarray) -> bool:
        """Return whether every line has the header's delimiter count. Counting bits is faster than locating them."""
        words = np.zeros(len(is_delimiter) // 64 + 1, dtype="<u8")
        bits = np.packbits(is_delimiter, bitorder="little")
        words.view(np.uint8)[: len(bits)] = bits
        index, width = newlines >> 6, self.column_count - 1
        after_newline = np.bitwise_count(words[index] >> (newlines & 63).astype(np.uint64))
        totals = np.bitwise_count(words).cumsum(dtype=np.int64)[index] - after_newline
        return width > 0 and np.array_equal(totals, np.arange(width, width * len(newlines) + 1, width))

    def _has_regular_records(self, delimiters: np.ndarray, ends: np.ndarray) -> bool:
        """Return whether every record has exactly the header's delimiter count, without searching."""
        width = self.column_count - 1
        if not width or len(delimiters) != width * len(ends):
            return False
        return bool((delimiters[width - 1 :: width] < ends).all() and (delimiters[width::width] > ends[:-1]).all())

    def _count_ragged_records(
        self, block: bytes, delimiters: np.ndarray, ends: np.ndarray, lengths: np.ndarray
    ) -> None:
        stops = np.searchsorted(delimiters, ends)
        excess = np.diff(stops, prepend=0) - (self.column_count - 1)
        is_ragged = (excess < 0) & (lengths > 0)
        # Extra cells are allowed if they are all empty.
        wide = np.flatnonzero(excess > 0)
        tails = delimiters[stops[wide] - excess[wide]]
        is_ragged[wide] = ends[wide] - tails > excess[wide]
        empty_cells = re.compile(b'(?:%b(?:"")?)*' % re.escape(self.delimiter).encode())
        may_be_empty = is_ragged[wide] & (ends[wide] - tails <= 3 * excess[wide])
        for index, tail in zip(wide[may_be_empty], tails[may_be_empty], strict=True):
            is_ragged[index] = not empty_cells.fullmatch(block, tail, ends[index])
        if not self.ragged_count and is_ragged.any():
            first = np.argmax(is_ragged)
            self.first_ragged_line = self._get_line_number(block, ends[first] - lengths[first])
        self.ragged_count += int(np.count_nonzero(is_ragged))

    def _find_enclosing_quotes(self, block: bytes, data: np.ndarray) -> np.ndarray:
        """Return the positions of the quotes that open and close cells, alternately. A doubled quote does both."""
        quotes = np.flatnonzero(data == QUOTE)
        is_boundary = np.zeros(256, bool)
        is_boundary[[ord(self.delimiter), LF, CR, QUOTE]] = True
        # Index -1 wraps around to the block's final LF, so position 0 starts a cell too.
        if not is_boundary[data[quotes[::2] - 1]].all():
            quotes = self._remove_literal_quotes(data, quotes)
        closing = quotes[1::2]
        padding = re.compile(b" +[%b\r\n]" % re.escape(self.delimiter).encode())
        for index in np.flatnonzero(~is_boundary[data[closing + 1]]):
            if not padding.match(block, int(closing[index]) + 1):
                raise DglsessError(
                    f"Line {self._get_line_number(block, quotes[2 * index]):,} of {self.source} has a quote that is "
                    "not closed, or text after a closing quote."
                )
        return quotes

    def _remove_literal_quotes(self, data: np.ndarray, quotes: np.ndarray) -> np.ndarray:
        """Leave out the quotes inside unquoted cells, as in `24" monitor`. One space may precede an opening quote."""
        previous = np.where(data[quotes - 1] == SPACE, data[quotes - 2], data[quotes - 1])
        starts_cell = (previous == ord(self.delimiter)) | (previous == LF)
        enclosing: list[int] = []
        for position, can_open in zip(quotes.tolist(), starts_cell.tolist(), strict=True):
            if can_open or len(enclosing) % 2 or (enclosing and enclosing[-1] == position - 1):
                enclosing.append(position)
        return np.array(enclosing, np.intp)

    def _validate_line_breaks(
        self, block: bytes, newlines: np.ndarray, is_quoted: np.ndarray, delimiters: np.ndarray
    ) -> None:
        """Raise if a line inside a quoted cell is itself a row: two stray quotes enclose all the rows between them."""
        starts = np.concatenate([[0], newlines + 1])
        is_continuation = np.concatenate([[False], is_quoted[:-1]])
        first_lines = np.maximum.accumulate(np.where(is_continuation, 0, np.arange(len(newlines))))
        cell_counts = np.diff(np.searchsorted(delimiters, newlines), prepend=0) + 1

        def read_line(index: np.integer) -> str:
            return block[starts[index] : newlines[index] - self.is_crlf].decode(errors="replace")

        for index in np.flatnonzero(is_continuation & (cell_counts >= self.column_count)):
            first_line = read_line(first_lines[index])
            reference, cells = split_line(first_line, self.delimiter), split_line(read_line(index), self.delimiter)
            is_complete = is_quoted[index] or len(reference) >= self.column_count
            if is_complete and len(cells) == self.column_count and _resembles_row(cells, reference):
                raise DglsessError(
                    f"Line {self.line_count + first_lines[index] + 1:,} of {self.source} has a quote that is not "
                    f"closed, so it swallows the rows after {first_line[:120]!r}. Remove the quote or close it."
                )

    def _get_line_number(self, block: bytes, position: int | np.integer) -> int:
        return self.line_count + block.count(b"\n", 0, position) + 1


def _remove_quoted_positions(positions: np.ndarray, quotes: np.ndarray) -> np.ndarray:
    """Return the sorted `positions` that lie outside each pair of `quotes`."""
    # A stable sort merges the two sorted runs in linear time, where a binary search is several times slower.
    merged = np.concatenate([positions * 2 + 1, quotes * 2])
    merged.sort(kind="stable")
    indices = np.flatnonzero((merged & 1).astype(bool))
    return positions[(indices - np.arange(len(indices))) & 1 == 0]


def _resembles_row(cells: list[str], reference: list[str]) -> bool:
    """Return whether `cells` are a row like `reference`, rather than prose that happens to have as many commas."""
    pairs = [(cell, other) for cell, other in zip(cells, reference, strict=False) if other]
    if sum(cell[:1] == " " != other[0] for cell, other in pairs) * 2 >= max(len(pairs), 1):
        return False
    # Ids and times have digits in every row.
    has_digits = [bool(re.search(r"\d", cell)) for cell, other in pairs if re.search(r"\d", other) and other[0] != '"']
    return sum(has_digits) * 2 >= len(has_digits)
