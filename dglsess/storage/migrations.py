"""In-memory upgrades from older format versions. Files on disk are never rewritten.

To change the format, raise `FORMAT_VERSION` and register one function under the new version: in
`MANIFEST_MIGRATIONS` if manifest keys change, and in `ARRAY_MIGRATIONS` if stored arrays do.
"""

import copy
import hashlib
import json
from collections.abc import Callable
from typing import Any

import numpy as np

type Manifest = dict[str, Any]
type Arrays = dict[str, np.ndarray]

FORMAT_VERSION = 2


def _migrate_manifest_to_2(manifest: Manifest) -> None:
    """Version 2 records a run's periods, pipeline and provenance.

    Its other new keys, under `reading`, `summary` and `learned`, are optional. Without `learned.session_keys` and
    `learned.event_keys`, all of `learned.npy` is read as format 1 keys.
    """
    if manifest["dglsess"] == "run":
        manifest["learned"]["periods"] = None
        manifest["provenance"] = None
        if manifest["model"] in ("item-knn", "rules", "vstan"):
            manifest["config"].setdefault("repeats", "true")
        manifest["pipeline"] = None  # the stages that its settings choose, with every column in order


def _migrate_arrays_to_2(manifest: Manifest, arrays: Arrays) -> None:
    """Version 2 has item frequencies in every run, and stores the rules of `rules` with the strongest first."""
    if manifest["dglsess"] != "run":
        return
    if "mixer.evidence.frequency" not in arrays:
        arrays["mixer.evidence.frequency"] = np.tile(np.append(arrays["popularity"], 0).astype(np.float32), (3, 1))
        arrays["mixer.evidence.trending"] = (-arrays["popularity"]).argsort(kind="stable")[:10]
    if manifest["model"] == "rules":
        weights, items, offsets, _ = (arrays.pop(f"rules.{part}") for part in ("data", "indices", "indptr", "shape"))
        order = np.lexsort((-weights, np.arange(len(offsets) - 1).repeat(np.diff(offsets))))
        arrays["rules.offsets"], arrays["rules.item"] = offsets.astype(np.int64), items[order].astype(np.int32)
        arrays["rules.counts"] = weights[order, None]


# version -> the function that edits the previous version's manifest in place
MANIFEST_MIGRATIONS: dict[int, Callable[[Manifest], None]] = {2: _migrate_manifest_to_2}
# version -> the function that edits the previous version's dict of arrays in place, given the migrated manifest
ARRAY_MIGRATIONS: dict[int, Callable[[Manifest, Arrays], None]] = {2: _migrate_arrays_to_2}


def migrate_manifest(stored: Manifest) -> Manifest:
    """Return a copy of `stored` with the current keys. Its `version` remains the version on disk.

    A dataset's manifest gains `fingerprint`. That is computed from the stored values, so no migration changes it.
    """
    manifest = copy.deepcopy(stored)
    if stored["dglsess"] == "dataset":
        identity = json.dumps([stored[key] for key in ("checksums", "schema", "ends")])
        manifest["fingerprint"] = hashlib.sha256(identity.encode()).hexdigest()[:16]
    for version, migrate in sorted(MANIFEST_MIGRATIONS.items()):
        if version > stored["version"]:
            migrate(manifest)
    return manifest


def migrate_arrays(manifest: Manifest, stored: Arrays) -> Arrays:
    """Return the arrays of the directory that has this migrated `manifest`, with the current names and layout."""
    arrays = dict(stored)
    for version, migrate in sorted(ARRAY_MIGRATIONS.items()):
        if version > manifest["version"]:
            migrate(manifest, arrays)
    return arrays
