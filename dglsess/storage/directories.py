"""Atomic writes and verified reads of dataset and run directories.

A directory holds `manifest.json` and one content subdirectory, which the manifest names. A writer adds a new
subdirectory, replaces the manifest, and only then deletes the old subdirectory.
"""

import glob
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dglsess.errors import DglsessError
from dglsess.storage.errors import OutputInUseError, attribute_write_errors, format_error, format_path, is_out_of_memory
from dglsess.storage.locks import lock_path
from dglsess.storage.manifests import (
    CHECKSUM_KEY,
    CONTENT_PATTERN,
    MANIFEST,
    build_damage_error,
    build_read_error,
    compute_file_checksums,
    detect_kind,
    read_manifest,
    write_manifest,
)
from dglsess.storage.migrations import Manifest
from dglsess.storage.paths import INNER_NAME, get_draft_path, is_inner_working_name
from dglsess.storage.sync import sync_directory, sync_file

TOKEN_LENGTH = 8


@dataclass(frozen=True)
class Draft:
    """An unpublished version of a directory, on the same file system. `temp_directory` may hold temporary files."""

    kind: str
    temp_directory: Path

    @property
    def content_directory(self) -> Path:
        """The subdirectory whose files are published."""
        return self.temp_directory / f"files-{self.temp_directory.name[-TOKEN_LENGTH:]}"

    def get_path(self, name: str) -> Path:
        """Return the path at which to write the file `name`."""
        return self.content_directory / name

    def finish(self, fields: Mapping[str, Any]) -> None:
        """Write the manifest with `fields`, and flush the draft to disk. Call it after the last file is closed."""
        with ThreadPoolExecutor(1) as pool:  # the disk works while the checksums are computed
            synced = pool.map(sync_file, list(self.content_directory.iterdir()))
            write_manifest(self.temp_directory / MANIFEST, self.kind, fields, self.content_directory)
            list(synced)
        sync_file(self.temp_directory / MANIFEST)
        sync_directory(self.content_directory)
        sync_directory(self.temp_directory)


@contextmanager
def write_directory(path: Path, kind: str, overwrite: bool) -> Iterator[Draft]:
    """Lock `path` and yield a draft, which is published there unless the block raises.

    Raises:
        DglsessError: As `lock_directory` does.
        OSError: The write failed, for example on a full disk. Its filename is `path`.
    """
    with lock_directory(path, kind, overwrite), write_draft(path, kind, overwrite) as draft:
        yield draft


@contextmanager
def lock_directory(path: Path, kind: str, overwrite: bool) -> Iterator[None]:
    """Hold the write lock of `path`, which must be absent, empty, or with `overwrite` a directory of this `kind`.

    Raises:
        OutputInUseError: `path` is locked, or exists and may not be replaced.
        DglsessError: `path` cannot be written.
    """
    _validate_output(path, kind, overwrite)  # before the lock, which must not create a file in a foreign directory
    with lock_path(path):
        _validate_output(path, kind, overwrite)  # the previous holder may have published since
        _delete_drafts(path.resolve(), kind)
        yield


@contextmanager
def write_draft(path: Path, kind: str, overwrite: bool) -> Iterator[Draft]:
    """`write_directory` for a caller that is already inside `lock_directory`."""
    target = path.resolve()
    token = secrets.token_hex(TOKEN_LENGTH // 2)
    draft = Draft(kind, get_draft_path(target / INNER_NAME if target.is_dir() else target, token))
    try:
        with attribute_write_errors(path, draft.temp_directory):
            draft.content_directory.mkdir(parents=True)
            yield draft
            try:
                _validate_output(path, kind, overwrite)  # other programs ignore the lock
            except OutputInUseError as error:
                raise DglsessError(str(error)) from None
            _publish_draft(draft, target)
    finally:
        _delete_draft(draft, target)


def read_directory[T](path: Path, kind: str, load: Callable[[Manifest, Path], T], verify: bool = True) -> T:
    """Return `load(manifest, content_directory)`, and retry if a writer replaces the version during the read.

    A caller that has just written the files may turn off `verify`, the comparison of their checksums.

    Raises:
        DglsessError: As `open_directory` does.
    """
    while True:
        manifest_bytes = _read_manifest_bytes(path)
        try:
            with open_directory(path, kind, verify) as (manifest, content_directory):
                return load(manifest, content_directory)
        except DglsessError:
            if _read_manifest_bytes(path) == manifest_bytes:
                raise


@contextmanager
def open_directory(path: Path, kind: str, verify: bool = True) -> Iterator[tuple[Manifest, Path]]:
    """Yield the migrated manifest and the verified content directory. This is one attempt of `read_directory`.

    Raises:
        DglsessError: The directory is absent, unreadable, damaged or of a newer format, or memory ran out.
    """
    manifest = read_manifest(path, kind)
    is_verified = False
    try:
        content_directory = path / manifest["content"]
        checksums = compute_file_checksums([content_directory / name for name in manifest["checksums"] if verify])
        for name, checksum in checksums.items():
            if manifest["checksums"][name] != checksum:
                raise build_damage_error(path, kind, f"{name} has changed since it was written")
        is_verified = CHECKSUM_KEY in manifest
        yield manifest, content_directory
    except (MemoryError, OSError, LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise DglsessError(f"Ran out of memory while loading the {kind} {path} ({format_error(error)}).") from error
        if isinstance(error, FileNotFoundError | NotADirectoryError | IsADirectoryError):
            raise build_damage_error(path, kind, f"{error.filename or error} is missing") from error
        if isinstance(error, OSError):
            raise build_read_error(path, kind, error) from error
        if is_verified:
            raise DglsessError(
                f"The {kind} {path} is intact, but the installed code cannot load it ({format_error(error)})."
            ) from error
        raise build_damage_error(path, kind, format_error(error)) from error


def is_empty_directory(path: Path) -> bool:
    """Return whether `path` is a directory with nothing but a writer's working files and a volume's `lost+found`."""
    if not path.is_dir():
        return False
    names = {entry.name for entry in path.iterdir()}
    uncommitted = {draft.content_directory.name for draft in _find_drafts(path / INNER_NAME, "")}
    return all(map(is_inner_working_name, names - uncommitted - {"lost+found"}))


def _validate_output(path: Path, kind: str, overwrite: bool) -> None:
    try:
        target = os.path.realpath(path, strict=os.path.ALLOW_MISSING)
        target.encode()
        if not Path(target).exists() or is_empty_directory(path):
            return
        detected_kind = detect_kind(path)
    except UnicodeEncodeError:
        raise DglsessError(
            f"Cannot write the {kind} {format_path(path.resolve())}: the path is not valid UTF-8. Choose another -o."
        ) from None
    except OSError as error:
        raise DglsessError(f"Cannot write the {kind} {format_path(path)}: {error.strerror}.") from error
    if detected_kind != kind:
        raise OutputInUseError(f"{path} exists and is not a dglsess {kind}, so it is left alone. Choose another -o.")
    if not overwrite:
        raise OutputInUseError(f"The {kind} {path} exists. Give --overwrite to replace it, or choose another -o.")


def _publish_draft(draft: Draft, target: Path) -> None:
    """Each rename is flushed before the next step, so a power failure leaves one complete version."""
    if not target.exists():
        draft.temp_directory.rename(target)
        sync_directory(target.parent)
        return
    draft.content_directory.rename(target / draft.content_directory.name)
    sync_directory(target)
    (draft.temp_directory / MANIFEST).replace(target / MANIFEST)
    sync_directory(target)
    for path in list(target.iterdir()):
        if CONTENT_PATTERN.fullmatch(path.name) and path.name != draft.content_directory.name:
            shutil.rmtree(path, ignore_errors=True)


def _find_drafts(path: Path, kind: str) -> list[Draft]:
    pattern = glob.escape(get_draft_path(path, "").name) + "[0-9a-f]" * TOKEN_LENGTH
    return [Draft(kind, directory) for directory in path.parent.glob(pattern)]


def _delete_drafts(target: Path, kind: str) -> None:
    """Delete the drafts of killed writers. The caller holds the lock, so no draft is in use."""
    for draft in [*_find_drafts(target, kind), *_find_drafts(target / INNER_NAME, kind)]:
        _delete_draft(draft, target)


def _delete_draft(draft: Draft, target: Path) -> None:
    if (draft.temp_directory / MANIFEST).exists():  # the content may have been moved, but was not committed
        shutil.rmtree(target / draft.content_directory.name, ignore_errors=True)
    shutil.rmtree(draft.temp_directory, ignore_errors=True)


def _read_manifest_bytes(path: Path) -> bytes | None:
    try:
        return (path / MANIFEST).read_bytes()
    except OSError:
        return None
