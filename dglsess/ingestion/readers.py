"""Opening one file or data frame with the reader for its type."""

from collections.abc import Callable, Sequence
from pathlib import Path

from dglsess.data.names import find_column
from dglsess.data.options import Reading
from dglsess.errors import DglsessError
from dglsess.ingestion.columns import is_header
from dglsess.ingestion.csv_reader import open_csv
from dglsess.ingestion.database import Database, quote_literal
from dglsess.ingestion.json_columns import expand_json_cells
from dglsess.ingestion.json_reader import open_json
from dglsess.ingestion.read_errors import translate_read_errors
from dglsess.ingestion.source_columns import Column
from dglsess.ingestion.source_table import SourceTable
from dglsess.ingestion.sources import JSON_SUFFIXES, PARQUET_SUFFIXES, Source, get_format_suffix
from dglsess.ingestion.typed_reader import FRAME_SOURCE, open_frame, open_parquet

ARCHIVE_SUFFIXES = (".xlsx", ".xls", ".ods", ".zip", ".7z", ".tar", ".tgz")


def open_table(
    database: Database, source: Source, reading: Reading, header_test: Callable[[Sequence[str]], bool] | None = None
) -> SourceTable:
    """Open `source` with its nested and partition columns.

    `header_test` recognizes the header of delimited text by its cells. The default recognizes a log's header.

    Raises:
        EmptySourceError: The file is empty.
        DglsessError: It is unreadable or malformed.
    """
    content = source.content
    flags = (reading.session, reading.user, reading.item, reading.time, reading.date, reading.behavior)
    with translate_read_errors(str(content) if isinstance(content, Path) else FRAME_SOURCE):
        if not isinstance(content, Path):
            table = open_frame(database, content)
        elif (suffix := get_format_suffix(content)) in ARCHIVE_SUFFIXES:
            raise DglsessError(f"{content} is a workbook or an archive. Save or unpack it as CSV first.")
        elif suffix in PARQUET_SUFFIXES:
            table = open_parquet(database, content)
        elif suffix in JSON_SUFFIXES:
            table = open_json(database, content, reading.encoding)
        else:
            header_test = header_test or (lambda cells: is_header([*cells, *source.partitions], reading))
            table = open_csv(database, content, reading, header_test)
        table = expand_json_cells(
            database, table, [name for name in (*flags, *reading.context, *reading.attribute) if name]
        )
    partitions = [
        Column(name, "NULL::VARCHAR" if value is None else f"{quote_literal(value)}::VARCHAR")
        for name, value in source.partitions.items()
        if not find_column(table.names, name)
    ]
    return table.replace_columns([*table.columns, *partitions])
