"""The run and item table being served, and their replacement when those on disk change."""

import asyncio
import hashlib
import logging
import os
from contextlib import suppress
from pathlib import Path

from dglsess.errors import DglsessError
from dglsess.recommender import Recommender
from dglsess.server.table_watcher import TableWatcher
from dglsess.storage.manifests import MANIFEST

POLL_SECONDS = 1.0
log = logging.getLogger("uvicorn.error")


class LiveRun:
    def __init__(self, path: Path, device: str, items: str | os.PathLike[str] | None = None) -> None:
        self.path, self.device = path, device
        self.version = self._version_on_disk()
        self.swap_error: str | None = None
        self.table_version: str | None = None
        self.table_error: str | None = None
        self._table = None if items is None else TableWatcher(items)
        self._attempted_table_version: str | None = None
        self._base = self.recommender = self._load()  # `_base` keeps the run's own catalog
        if self._table:
            self._swap_table(self._table, self._base)
        self._tried = self._files_on_disk()

    async def watch(self, poll_seconds: float = POLL_SECONDS) -> None:
        while True:
            await asyncio.sleep(poll_seconds)
            await asyncio.to_thread(self.refresh)

    def refresh(self) -> None:
        """Swap in the run and the item table on disk if they changed and are valid. Otherwise keep the old ones."""
        if self._table:
            self._table.poll()
        self._refresh_run()
        if self._table and self._table.is_stable and self._table.polled_version != self._attempted_table_version:
            self._refresh_table(self._table)
            self._tried = []  # a rejected run may have needed a column of this table

    def _refresh_run(self) -> None:
        version, files = self._version_on_disk(), self._files_on_disk()
        if version == self.version:
            self.swap_error = None
        elif files != self._tried or not self.swap_error:  # a copy in progress is tried again as it grows
            self._tried = files
            try:
                self._swap_run(self._load())
                self.version, self.swap_error = version, None
                log.info("Now serving version %s of %s", version, self.path)
            except Exception as error:  # whatever is wrong with the new run must not stop the old one
                self.swap_error = _format_error(error)
                log.warning("Still serving version %s. %s", self.version, self.swap_error)

    def _refresh_table(self, table: TableWatcher) -> None:
        self._attempted_table_version = table.polled_version
        try:
            self._swap_table(table, self._base)
            log.info("Now serving version %s of the item table %s", self.table_version, table.table)
        except Exception as error:  # no failure to load a table may stop the server
            self.table_error = _format_error(error)
            log.warning("Still serving version %s of the item table. %s", self.table_version, self.table_error)

    def _swap_run(self, base: Recommender) -> None:
        """Serve `base` with the table on disk or, if that is invalid or being written, with the last valid one."""
        if self._table is None:
            self._base = self.recommender = base
            return
        if self._table.is_stable:
            with suppress(Exception):  # `_refresh_table` retries and reports it
                self._swap_table(self._table, base)
                return
        assert self.recommender.catalog is not None
        self.recommender = _warm_up(base.with_catalog(self.recommender.catalog))
        self._base, self._attempted_table_version = base, None

    def _swap_table(self, table: TableWatcher, base: Recommender) -> None:
        self.recommender = _warm_up(table.apply_table(base))
        self._base, self.table_error = base, None
        self.table_version = self._attempted_table_version = table.polled_version

    def _load(self) -> Recommender:
        return _warm_up(Recommender.load(self.path, self.device))

    def _version_on_disk(self) -> str:
        try:
            return hashlib.sha256((self.path / MANIFEST).read_bytes()).hexdigest()[:12]
        except OSError:
            return ""

    def _files_on_disk(self) -> list[tuple[Path, int]]:
        """Exclude drafts and checkpoints, which change throughout a training."""
        try:
            return [
                (file, file.stat().st_ctime_ns) for file in sorted([self.path / MANIFEST, *self.path.glob("files-*/*")])
            ]
        except OSError:
            return []


def _warm_up(recommender: Recommender) -> Recommender:
    """Answer one request, which verifies `recommender` and fills its caches."""
    recommender.recommend(recommender.items[:1])
    return recommender


def _format_error(error: Exception) -> str:
    return str(error) if isinstance(error, DglsessError) else repr(error)
