"""The description of a stored dataset or run that `dglsess info` prints."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from dglsess.data.dataset import Dataset
from dglsess.data.options import Reading
from dglsess.data.schema import Schema
from dglsess.errors import DglsessError
from dglsess.storage.directories import read_directory
from dglsess.storage.lineage import list_learned_periods, resolve_dataset_paths
from dglsess.storage.manifests import MANIFEST, build_read_error, detect_kind, read_manifest
from dglsess.storage.migrations import Manifest
from dglsess.storage.paths import get_checkpoint_paths


def inspect_directory(path: Path) -> tuple[dict[str, Any], Dataset | None]:
    """Verify the dataset or run at `path`, and return its description and, for a dataset, the dataset.

    Raises:
        DglsessError: `path` is neither a dataset nor a run, or is unreadable or damaged.
    """
    try:
        kind = detect_kind(path)
    except OSError as error:
        raise build_read_error(path, "dataset or run", error) from error
    if kind is None:
        if any(checkpoint.is_file() for checkpoint in get_checkpoint_paths(path)):
            raise DglsessError(f"The training of {path} has not finished. If it was interrupted, give train --resume.")
        raise DglsessError(
            f"{path} is not a dglsess dataset or run." if path.exists() else f"There is no dataset or run at {path}."
        )

    def describe_content(manifest: Manifest, directory: Path) -> tuple[dict[str, Any], Dataset | None]:
        size = sum(file.stat().st_size for file in [path / MANIFEST, *directory.iterdir()])
        description = {"kind": kind, "format_version": manifest["version"], "size_bytes": size}
        if kind == "run":
            return description | _describe_run(path, manifest, directory), None
        dataset = Dataset.from_manifest(path, manifest, directory)
        return description | dataset.describe(), dataset

    return read_directory(path, kind, describe_content)


def _describe_run(path: Path, manifest: Manifest, directory: Path) -> dict[str, Any]:
    """Use the manifest alone, because the model's class may not be installed."""
    schema, reading = Schema.from_manifest(manifest["schema"]), Reading.from_manifest(manifest["reading"])
    learned, report = manifest["learned"], manifest["report"]
    provenance = manifest.get("provenance") or {"source_hash": None, "versions": {}}
    dataset_path, period_ends = _find_dataset(path, manifest)
    periods = learned["periods"]
    if periods is None and period_ends is not None:
        periods = list_learned_periods(period_ends, learned["sessions"])
    columns = {
        "session": reading.session,
        "user": reading.user,
        "item": reading.item,
        "date": reading.date,
        "time": reading.time,
        "behavior": reading.behavior,
    }
    return {
        "run": str(path),
        "model": manifest["model"],
        "recipe": manifest["recipe"],
        "settings": manifest["config"],
        "changed_settings": _get_changed_settings(manifest),
        "items": len(json.loads((directory / "items.json").read_bytes())),
        "behaviors": schema.behaviors,
        "target": schema.target,
        "columns": {role: name for role, name in columns.items() if name not in (None, "none")},
        "context": list(reading.context),
        "dataset": str(dataset_path),
        "dataset_found": period_ends is not None,
        "dataset_fingerprint": learned["fingerprint"],
        "periods": periods,
        "source_hash": provenance["source_hash"],
        "versions": provenance["versions"],
        "warnings": _list_warnings(path, manifest),
    } | {key: report[key] for key in ("parent", "seed", "device", "epochs", "train_seconds", "valid")}


def _find_dataset(run: Path, manifest: Manifest) -> tuple[Path, dict[str, int] | None]:
    """Return the path and the period ends of the run's dataset, or else its path at training time and None."""
    for path in resolve_dataset_paths(run, manifest["dataset_paths"]):
        try:
            dataset_manifest = read_manifest(path, "dataset")
        except DglsessError:
            continue
        if dataset_manifest["fingerprint"] == manifest["learned"]["fingerprint"]:
            return path, dataset_manifest["ends"]
    return Path(manifest["dataset_paths"][-1]), None


def _get_changed_settings(manifest: Manifest) -> dict[str, Any] | None:
    """Return the settings that differ from the recipe's, or None if the model or its recipe is not installed."""
    from dglsess.models.registry import get_model_class

    try:
        defaults = dataclasses.asdict(get_model_class(manifest["model"]).configure(manifest["recipe"]))
    except DglsessError, ImportError, AttributeError:
        return None
    return {key: value for key, value in manifest["config"].items() if key not in defaults or defaults[key] != value}


def _list_warnings(path: Path, manifest: Manifest) -> list[str]:
    """Return `Run.warnings` without loading the weights. There are none if the code to compare is not installed."""
    from dglsess.models.registry import get_model_class
    from dglsess.runs.provenance import Provenance

    if not (stored := manifest.get("provenance")):
        return []
    try:
        current = Provenance.from_current_code(get_model_class(manifest["model"]), manifest["pipeline"])
    except DglsessError, ImportError, AttributeError:
        return []
    return Provenance.from_manifest(stored).list_mismatches(current, path)
