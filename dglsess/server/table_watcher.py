"""Change detection and reloading for the item table of `serve --items`."""

import hashlib
import os

from dglsess.errors import DglsessError
from dglsess.ingestion.item_table import reload_item_table
from dglsess.ingestion.sources import expand_sources
from dglsess.recommender import Recommender


class TableWatcher:
    """An item table on disk. Its version is a hash of its files' paths, sizes and modification times.

    A truncated CSV file can be a valid table, so a version is read only once two consecutive polls have found it.
    """

    def __init__(self, table: str | os.PathLike[str]) -> None:
        self.table = table
        self.polled_version = self._compute_version()
        self.is_stable = True

    def poll(self) -> None:
        """Update `polled_version`, and set `is_stable` if it is unchanged since the previous poll."""
        version = self._compute_version()
        self.polled_version, self.is_stable = version, version == self.polled_version

    def apply_table(self, recommender: Recommender) -> Recommender:
        """Return `recommender` with the table at `polled_version`.

        Raises:
            DglsessError: The table is invalid, or was modified since the last poll.
        """

        catalog = reload_item_table(self.table, recommender.run.reading, recommender.catalog, recommender.run.items)
        if self._compute_version() != self.polled_version:
            raise DglsessError(f"The item table {self.table} was modified while it was being read.")
        return recommender.with_catalog(catalog)

    def _compute_version(self) -> str:
        """Return an empty string if the table's files cannot be listed."""
        try:
            stats = {path: path.stat() for path in expand_sources(self.table)}
        except DglsessError, OSError:
            return ""
        files = [(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats.items()]
        return hashlib.sha256(repr(files).encode()).hexdigest()[:12]
