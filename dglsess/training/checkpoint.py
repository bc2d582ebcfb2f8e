"""The state of an unfinished training, in one file that is replaced atomically."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from dglsess.errors import DglsessError
from dglsess.storage.files import write_file
from dglsess.storage.paths import get_checkpoint_paths, get_lock_path, get_partial_path

type Arrays = dict[str, np.ndarray]

# attribute of `TrainerState` -> its stored key
STATE_KEYS = {
    "stage_index": "stage",
    "epoch": "epoch",
    "step": "step",
    "loss_sum": "loss_sum",
    "epoch_count": "epochs",
    "elapsed_seconds": "seconds",
    "step_seconds": "step_seconds",
    "sample_count": "samples_seen",
    "history": "history",
    "valid_metrics": "valid",
}


@dataclass
class TrainerState:
    """The next step and the results so far. With the weights and the optimizer, it determines all later steps."""

    stage_index: int = 0
    epoch: int = 0  # within the stage
    step: int = 0  # within the epoch
    loss_sum: float = 0.0  # over the epoch
    epoch_count: int = 0  # selected by the first stage
    elapsed_seconds: float = 0.0
    step_seconds: float = 0.0
    sample_count: int = 0  # over all steps
    history: list[dict[str, float]] = field(default_factory=list)  # the epochs of a new model's first stage
    valid_metrics: dict[str, float] = field(default_factory=dict)
    valid_ranking: Arrays = field(default_factory=dict)
    best_weights: Arrays = field(default_factory=dict)  # under early stopping


@dataclass(frozen=True)
class Checkpoint:
    """All that resuming a training needs."""

    state: TrainerState
    pipeline_manifest: dict[str, Any]
    pipeline_arrays: Arrays
    optimizer_arrays: Arrays


class CheckpointFile:
    """The checkpoint of a run. Only the holder of the run's lock may write or delete it.

    Args:
        run_path: The output directory of the training.
        identity: The values that a checkpoint must share with this training.
        interval_seconds: The minimum time between two checkpoints.
    """

    def __init__(self, run_path: Path, identity: dict[str, Any], interval_seconds: float) -> None:
        self.paths, self.identity, self.interval_seconds = get_checkpoint_paths(run_path), identity, interval_seconds
        self._due_time = time.monotonic() + interval_seconds

    @property
    def is_due(self) -> bool:
        """Whether the interval has elapsed."""
        return time.monotonic() >= self._due_time

    def find_saved_path(self) -> Path | None:
        """Return the path of the saved checkpoint. An empty file only reserves a default name for `--resume`."""
        return next((path for path in self.paths if path.is_file() and path.stat().st_size), None)

    def delete_files(self) -> None:
        """Delete the checkpoint, and the working files of a write that was killed."""
        for path in self.paths:
            for file in (path, get_partial_path(path), get_lock_path(path)):
                with suppress(OSError):  # absent, or outside a volume on a read-only file system
                    file.unlink()

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Replace the file with `checkpoint`. Raises `OSError` if the write fails, and keeps the previous file."""
        start_time, state = time.monotonic(), checkpoint.state
        groups = {
            "model": checkpoint.pipeline_arrays,
            "optimizer": checkpoint.optimizer_arrays,
            "best": state.best_weights,
            "valid_ranking": state.valid_ranking,
        }
        arrays = {f"{group}/{key}": array for group, members in groups.items() for key, array in members.items()}
        position = {key: getattr(state, attribute) for attribute, key in STATE_KEYS.items()}
        position["pipeline"] = checkpoint.pipeline_manifest
        with write_file(self.paths[0]) as temp_path:
            temp_path.write_bytes(save(arrays, {"job": json.dumps(self.identity), "position": json.dumps(position)}))
        # A large model is saved less often, so that saving stays a small fraction of the time.
        self._due_time = time.monotonic() + self.interval_seconds * max(1, 3 * (time.monotonic() - start_time))

    def read_checkpoint(self, path: Path) -> Checkpoint:
        """Load the checkpoint at `path`.

        Raises:
            DglsessError: It is damaged, or has another identity.
        """
        path.open("rb").close()  # safetensors reports every failure to open as a missing file
        groups: dict[str, Arrays] = {"model": {}, "optimizer": {}, "best": {}, "valid_ranking": {}}
        try:
            with safe_open(path, "numpy") as file:
                identity, position = (json.loads(file.metadata()[key]) for key in ("job", "position"))
                for key in file.keys():  # noqa: SIM118 - it is not a dict
                    group, name = key.split("/", 1)
                    groups[group][name] = file.get_tensor(key)
            values = {attribute: position[key] for attribute, key in STATE_KEYS.items()}
            state = TrainerState(**values, valid_ranking=groups["valid_ranking"], best_weights=groups["best"])
            checkpoint = Checkpoint(state, position["pipeline"], groups["model"], groups["optimizer"])
        except (SafetensorError, LookupError, TypeError, ValueError) as error:
            raise DglsessError(f"The checkpoint {path} is damaged. Train again with --overwrite.") from error
        for key, value in self.identity.items():
            if identity.get(key) != value:
                raise DglsessError(
                    f"{path} is from a training with {key} {identity.get(key)!r}, not {value!r}. "
                    "Resume with the same command that began it."
                )
        return checkpoint
