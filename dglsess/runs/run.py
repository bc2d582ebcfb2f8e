"""A trained model on disk, with all it needs to recommend."""

import copy
import dataclasses
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.numpy import load_file, save

from dglsess.data.dataset import Dataset
from dglsess.data.options import Reading
from dglsess.data.schema import Schema
from dglsess.errors import DglsessError
from dglsess.models.base import Model
from dglsess.models.registry import get_model_class
from dglsess.ranking.pipeline import Pipeline
from dglsess.runs.provenance import Provenance
from dglsess.runs.trained_sessions import TrainedSessions
from dglsess.storage.arrays import ArrayWriter
from dglsess.storage.directories import Draft, read_directory, write_directory
from dglsess.storage.lineage import resolve_dataset_paths
from dglsess.storage.migrations import Manifest, migrate_arrays

VALID_PREFIX = "valid."  # the prefix of the validation ranking among the stored arrays


@dataclass(frozen=True)
class Report:
    """The timings and metrics of a training."""

    train_seconds: float  # everything, refit included
    samples_per_second: float | None  # over whole epochs, batch building included; None for a counting model
    epochs: int
    valid: dict[str, float]  # from before the refit; empty if there was nothing to validate on
    history: list[dict[str, float]]  # for each epoch: epoch, seconds, loss, and validation hr@20 and mrr@20
    seed: int
    device: str
    parent: str | None  # after `--from`, the fingerprint of that run's dataset

    def to_manifest(self) -> dict[str, Any]:
        """Return the fields under their stored keys."""
        return {
            "train_seconds": self.train_seconds,
            "samples_per_second": self.samples_per_second,
            "epochs": self.epochs,
            "valid": self.valid,
            "history": self.history,
            "seed": self.seed,
            "device": self.device,
            "parent": self.parent,
        }

    @classmethod
    def from_manifest(cls, stored: Mapping[str, Any]) -> Self:
        """Invert `to_manifest`."""
        return cls(
            train_seconds=stored["train_seconds"],
            samples_per_second=stored["samples_per_second"],
            epochs=stored["epochs"],
            valid=stored["valid"],
            history=stored["history"],
            seed=stored["seed"],
            device=stored["device"],
            parent=stored["parent"],
        )


@dataclass(frozen=True)
class Run:
    """A trained pipeline, with the record of its training. `dglsess.train` makes one.

    Example:
        >>> run = Run.load("runs/hicg")  # doctest: +SKIP
        >>> run.report.valid["hr@20"], len(run.items), run.warnings  # doctest: +SKIP
    """

    path: Path
    name: str  # of the model
    recipe: str
    pipeline: Pipeline = field(repr=False)
    reading: Reading = field(repr=False)
    dataset_paths: list[str] = field(repr=False)  # of its dataset at training time: relative to the run, and absolute
    learned: TrainedSessions = field(repr=False)
    report: Report = field(repr=False)
    valid_ranking: dict[str, np.ndarray] = field(repr=False)  # kept because a refit run cannot be validated again
    periods: list[str] | None = field(default=None, repr=False)  # of its dataset, learned; format 1 has none
    provenance: Provenance = field(default_factory=Provenance, repr=False)

    @property
    def model(self) -> Model:
        """The model of its pipeline."""
        return self.pipeline.model

    @property
    def items(self) -> list[str]:
        """The ids of its catalog."""
        return self.pipeline.item_ids

    @property
    def schema(self) -> Schema:
        """The behaviors and context columns that it was trained with."""
        return self.model.log_schema

    @property
    def warnings(self) -> list[str]:
        """How the model's source or the library versions differ from those that trained it. Usually empty."""
        current = Provenance.from_current_code(type(self.model), self.pipeline.to_manifest())
        return self.provenance.list_mismatches(current, self.path)

    def save(self, overwrite: bool = False) -> None:
        """Write the run to its `path` atomically.

        Args:
            overwrite: Whether to replace a run at `path`.

        Raises:
            DglsessError: `path` is in use, or exists and cannot be replaced.

        Example:
            >>> dataclasses.replace(run, path=Path("backup")).save()  # doctest: +SKIP
        """
        with write_directory(self.path, "run", overwrite) as draft:
            self.write_files(draft)

    def write_files(self, draft: Draft) -> None:
        """Write the run's files and manifest into `draft`."""
        arrays = self.pipeline.get_state() | {VALID_PREFIX + name: array for name, array in self.valid_ranking.items()}
        draft.get_path("weights.safetensors").write_bytes(save(arrays))
        draft.get_path("items.json").write_text(json.dumps(self.items))
        with ArrayWriter(draft.get_path("learned.npy")) as writer:  # np.save drops the errno of a full disk
            for keys in self.learned.list_key_arrays():
                writer.append(keys)
        draft.finish(
            {
                "model": self.name,
                "recipe": self.recipe,
                "pipeline": self.pipeline.to_manifest(),
                "dataset_paths": self.dataset_paths,
                "learned": self.learned.to_manifest() | {"periods": self.periods},
                "config": dataclasses.asdict(self.model.config),  # the field names are the released --set keys
                "schema": self.schema.to_manifest(),
                "reading": self.reading.to_manifest(),
                "report": self.report.to_manifest(),
                "provenance": self.provenance.to_manifest(),
            }
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: str = "cpu") -> Self:
        """Verify a stored run and load it.

        Args:
            path: The run's directory.
            device: 'cpu', 'cuda' or 'cuda:N'.

        Raises:
            DglsessError: The run is absent or damaged, its model is not registered, or `device` is unavailable.

        Example:
            >>> Run.load("runs/hicg", device="cuda").name  # doctest: +SKIP
            'hicg'
        """
        target = parse_device(device)

        def load_content(manifest: Manifest, directory: Path) -> Any:
            model_class, learned = get_model_class(manifest["model"]), manifest["learned"]
            config = model_class.configure(settings=manifest["config"])
            model = model_class(config, Schema.from_manifest(manifest["schema"]))
            arrays = migrate_arrays(manifest, load_file(directory / "weights.safetensors"))
            if name := next(
                (key for key, array in arrays.items() if array.dtype.kind == "f" and np.isnan(array).any()), None
            ):
                raise DglsessError(f"The run {path} has NaN in its array {name}. Train it again.")
            pipeline = Pipeline(model.eval())
            pipeline.set_state(arrays, manifest["pipeline"], json.loads((directory / "items.json").read_bytes()))
            return cls(
                path=Path(path),
                name=manifest["model"],
                recipe=manifest["recipe"],
                pipeline=pipeline.to(target),
                reading=Reading.from_manifest(manifest["reading"]),
                dataset_paths=manifest["dataset_paths"],
                learned=TrainedSessions.from_manifest(learned, np.asarray(np.load(directory / "learned.npy", "r"))),
                report=Report.from_manifest(manifest["report"]),
                valid_ranking={
                    k.removeprefix(VALID_PREFIX): array for k, array in arrays.items() if k.startswith(VALID_PREFIX)
                },
                periods=learned["periods"],
                provenance=Provenance.from_manifest(manifest.get("provenance")),
            )

        with torch.random.fork_rng([]):
            return read_directory(Path(path), "run", load_content)

    @classmethod
    def resolve(cls, run: Self | str | os.PathLike[str], device: str | None = None) -> Self:
        """Return the `Run` that an argument stands for.

        Args:
            run: A `Run`, or a path to load.
            device: Where to load it. A `Run` on another device is copied, and None leaves it where it is.

        Raises:
            DglsessError: `run` has another type, or `load` fails.
        """
        if isinstance(run, str | os.PathLike):
            return cls.load(run, device or "cpu")
        if not isinstance(run, cls):
            raise DglsessError(f"A run is a Run or a path, not {type(run).__name__}.")
        if device is None:
            return run
        target = torch.empty(0, device=parse_device(device)).device
        if all(parameter.device == target for parameter in run.model.parameters()):
            return run
        return dataclasses.replace(run, pipeline=copy.deepcopy(run.pipeline).to(target))

    def dataset(self) -> Dataset:
        """Load the dataset that it was trained on.

        Raises:
            DglsessError: The dataset has moved or changed.

        Example:
            >>> len(run.dataset().samples("test"))  # doctest: +SKIP
        """
        for path in resolve_dataset_paths(self.path, self.dataset_paths):
            if path.exists() and (dataset := Dataset.load(path)).fingerprint == self.learned.fingerprint:
                return dataset
        raise DglsessError(
            f"The dataset of {self.path} has moved or changed since training (it was {self.dataset_paths[-1]}). "
            "Name a dataset with --data."
        )

    def describe(self) -> dict[str, Any]:
        """Return the dict that `train --json` prints.

        Example:
            >>> run.describe()["settings"]["dim"]  # doctest: +SKIP
            64
        """
        settings = dataclasses.asdict(self.model.config)
        description = {"run": str(self.path), "model": self.name, "recipe": self.recipe, "settings": settings}
        return description | {"items": len(self.items)} | self.report.to_manifest()


def parse_device(name: str) -> torch.device:
    """Return the device `name`: 'cpu', 'cuda' or 'cuda:N'. Raises `DglsessError` if it is unknown or absent."""
    device_type, _, index = name.partition(":")
    if device_type not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise DglsessError(f"Unknown --device {name!r}. Choose cpu, cuda or cuda:N.")
    if device_type == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise DglsessError(f"torch finds no device {name}. Install a CUDA build of torch, or use --device cpu.")
    return torch.device(name)
