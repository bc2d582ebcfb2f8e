"""`manifest.json`: a directory's kind, format version, fields and checksums."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from dglsess.errors import DglsessError
from dglsess.storage.errors import format_error
from dglsess.storage.migrations import FORMAT_VERSION, Manifest, migrate_manifest

MANIFEST = "manifest.json"
CHECKSUM_KEY = "manifest_checksum"
CONTENT_PATTERN = re.compile(r"files-[0-9a-f]{8}")
KIND_PATTERN = re.compile(rb'\s*\{\s*"dglsess":\s*"(dataset|run)"')
COMMANDS = {"dataset": "dglsess preprocess", "run": "dglsess train"}
# Files that identify a directory whose manifest is unreadable.
IDENTIFYING_FILES = {"dataset": ("items.json", "offsets.npy"), "run": ("items.json", "weights.safetensors")}


def write_manifest(path: Path, kind: str, fields: Mapping[str, Any], content_directory: Path) -> None:
    """Write the manifest file `path`, with the checksums of the files in `content_directory` and of itself."""
    manifest = {"dglsess": kind, "version": FORMAT_VERSION, **fields, "content": content_directory.name}
    manifest["checksums"] = compute_file_checksums(sorted(content_directory.iterdir()))
    manifest[CHECKSUM_KEY] = compute_manifest_checksum(manifest)
    path.write_text(json.dumps(manifest, indent=1))


def read_manifest(directory: Path, kind: str) -> Manifest:
    """Return the verified and migrated manifest of the dataset or run `directory`. Its files are not read.

    Raises:
        DglsessError: It is absent, unreadable, damaged, of another kind, or of a newer format version.
    """
    try:
        stored = _parse_json_object((directory / MANIFEST).read_bytes())
        detected_kind = kind if stored.get("dglsess") == kind else detect_kind(directory)
    except FileNotFoundError, NotADirectoryError:
        if not directory.exists():
            raise DglsessError(f"There is no {kind} at {directory}.") from None
        raise DglsessError(
            f"{directory} is not a dglsess {kind}: it has no {MANIFEST}. `{COMMANDS[kind]}` makes one."
        ) from None
    except OSError as error:
        raise build_read_error(directory, kind, error) from error
    if detected_kind != kind:
        actual = f" but a {detected_kind}" if detected_kind else ""
        raise DglsessError(f"{directory} is not a dglsess {kind}{actual}. `{COMMANDS[kind]}` makes one.")
    if not stored:
        raise build_damage_error(directory, kind, f"{MANIFEST} is truncated or is not JSON")
    _validate_manifest(stored, directory, kind)
    try:
        return migrate_manifest(stored)
    except (LookupError, TypeError) as error:
        raise build_damage_error(directory, kind, format_error(error)) from error


def detect_kind(directory: Path) -> str | None:
    """Return 'dataset' or 'run' if dglsess wrote `directory`, even if it is damaged, and otherwise None."""
    try:
        text = (directory / MANIFEST).read_bytes()
    except FileNotFoundError:
        text = b""
    except NotADirectoryError, IsADirectoryError:
        return None
    if match := KIND_PATTERN.match(text):
        return match[1].decode()
    declared_kind = _parse_json_object(text).get("dglsess")
    content_directories = [path for path in directory.glob("files-*") if CONTENT_PATTERN.fullmatch(path.name)]
    for kind, names in IDENTIFYING_FILES.items():
        if declared_kind == kind or any(all((path / name).is_file() for name in names) for path in content_directories):
            return kind
    return None


def compute_manifest_checksum(manifest: Manifest) -> str:
    """Return the SHA-256 of the other keys and values in their order. Whitespace does not affect it."""
    fields = {key: value for key, value in manifest.items() if key != CHECKSUM_KEY}
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()


def compute_file_checksums(paths: Sequence[Path]) -> dict[str, str]:
    """Return the SHA-256 of each file by its name."""

    def compute_checksum(path: Path) -> tuple[str, str]:
        with path.open("rb") as file:
            return path.name, hashlib.file_digest(file, "sha256").hexdigest()

    with ThreadPoolExecutor() as pool:
        return dict(pool.map(compute_checksum, paths))


def build_damage_error(directory: Path, kind: str, detail: str) -> DglsessError:
    """Return the error for a directory whose content differs from what was written."""
    return DglsessError(
        f"The {kind} {directory} is damaged ({detail}). Restore it, or replace it with `{COMMANDS[kind]} --overwrite`."
    )


def build_read_error(directory: Path, kind: str, error: OSError) -> DglsessError:
    """Return the error for a read that the operating system refused, such as for lack of permission."""
    filename = f" ({error.filename})" if error.filename else ""
    return DglsessError(f"Cannot read the {kind} {directory}: {error.strerror or error}{filename}.")


def _parse_json_object(text: bytes) -> Manifest:
    """Return the object that `text` encodes, or an empty one."""
    try:
        value = json.loads(text)
    except ValueError, RecursionError:
        return {}
    return value if isinstance(value, dict) else {}


def _validate_manifest(stored: Manifest, directory: Path, kind: str) -> None:
    version = stored.get("version")
    if type(version) is not int or version < 1:
        raise build_damage_error(directory, kind, f"{MANIFEST} has the format version {version!r}")
    # Version 1 has no checksum. One that is present is verified, in case the version's digit is what changed.
    is_unprotected = version == 1 and CHECKSUM_KEY not in stored
    is_intact = is_unprotected or stored.get(CHECKSUM_KEY) == compute_manifest_checksum(stored)
    if version > FORMAT_VERSION:
        caveat = "" if is_intact else f" If no newer dglsess wrote it, it is damaged: {MANIFEST} fails its checksum."
        raise DglsessError(
            f"The {kind} {directory} has format version {version}, and this dglsess reads versions up to "
            f"{FORMAT_VERSION}. Upgrade dglsess.{caveat}"
        )
    if not is_intact:
        raise build_damage_error(directory, kind, f"{MANIFEST} has changed since it was written")
