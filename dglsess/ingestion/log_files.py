"""Opening all inputs of one log."""

from dataclasses import dataclass
from typing import Any

from dglsess.data.names import find_column
from dglsess.data.options import Reading
from dglsess.errors import DglsessError
from dglsess.ingestion.columns import USUAL_NAMES, match_usual_names
from dglsess.ingestion.database import Database
from dglsess.ingestion.formats import SRGNN, Format, detect_format
from dglsess.ingestion.prefix_samples import open_srgnn_tables
from dglsess.ingestion.read_errors import EmptySourceError, translate_read_errors
from dglsess.ingestion.readers import open_table
from dglsess.ingestion.source_table import SourceTable
from dglsess.ingestion.sources import Source, expand_sources, is_srgnn


@dataclass(frozen=True)
class LogFiles:
    """A log's tables, arranged by its format so that they have usual column names."""

    format: Format
    tables: list[SourceTable]  # in natural order
    test_tables: list[SourceTable]
    skipped_files: list[str]  # the input files, and the entries of input directories, that were not read


def open_log_files(database: Database, sources: Any, test_sources: Any, reading: Reading) -> LogFiles:
    """Open `sources`, except for the files among `test_sources`, and open those as test tables.

    Raises:
        DglsessError: An input is missing, unreadable or malformed, or not in the format that `reading` names.
    """
    skipped_files: list[str] = []
    expanded = expand_sources(sources, skipped_files)
    held_out = {} if test_sources is None else expand_sources(test_sources, skipped_files)
    train = [source for key, source in expanded.items() if key not in held_out]
    # A test file that is named on its own keeps the partitions that it has within the log.
    test = [source if source.partitions else expanded.get(key, source) for key, source in held_out.items()]
    if not train:
        raise DglsessError("The test data is the whole log, so nothing is left to train on.")
    if reading.format == SRGNN.name or is_srgnn(train[0].content):
        if len(train) > 1 or test or not is_srgnn(train[0].content):
            raise DglsessError(f"The srgnn format takes one input and no --test: {SRGNN.layout}.")
        train_table, test_table = open_srgnn_tables(database, train[0].content)
        return LogFiles(SRGNN, [train_table], [test_table], [])

    groups = [_open_tables(database, group, reading, skipped_files) for group in (train, test)]
    log_format = detect_format([*groups[0], *groups[1]], reading.format)
    arranged: list[list[SourceTable]] = []
    for group in groups:
        tables = [table for table in group if not log_format.is_unused(table)] or group
        skipped_files += [table.source for table in group if not any(table is used for used in tables)]
        with translate_read_errors(tables[0].source if tables else ""):
            arranged.append(log_format.arrange(database, tables) if tables else [])
    return LogFiles(log_format, arranged[0], arranged[1], list(dict.fromkeys(skipped_files)))


def _open_tables(
    database: Database, sources: list[Source], reading: Reading, skipped_files: list[str]
) -> list[SourceTable]:
    """Open `sources`. Empty files, and the item tables of a directory, are skipped if any other table remains."""
    tables: list[SourceTable] = []
    skippable: list[SourceTable] = []
    empty_files: list[str] = []
    for source in sources:
        try:
            table = open_table(database, source, reading)
        except EmptySourceError:
            empty_files.append(str(source.content))
            continue
        is_skippable = table.scan.row_count == 0 or (source.is_from_directory and _is_item_table(table, reading))
        (skippable if is_skippable else tables).append(table)
    if empty_files and not tables and not skippable:
        raise EmptySourceError(empty_files[0])
    skipped_files += [*empty_files, *(table.source for table in skippable if tables)]
    return tables or skippable


def _is_item_table(table: SourceTable, reading: Reading) -> bool:
    """Return whether `table` has an item column, but no session, user or time column."""

    def has_role(role: str) -> bool:
        requested = getattr(reading, role)
        return bool(match_usual_names(table.names, USUAL_NAMES[role]) or find_column(table.names, requested or role))

    is_child_table = bool(find_column(table.names, "root_id"))  # Snowplow joins it to the events
    return has_role("item") and not is_child_table and not any(map(has_role, ("session", "user", "time")))
