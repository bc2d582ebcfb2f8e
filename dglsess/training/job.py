"""One `train` command: from its options to a saved run."""

import dataclasses
import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dglsess.data.catalog_update import merge_catalogs
from dglsess.data.dataset import Dataset
from dglsess.data.store import generate_fresh_paths
from dglsess.errors import DglsessError
from dglsess.models.base import Model
from dglsess.models.registry import get_model_class
from dglsess.progress import Progress
from dglsess.ranking.pipeline import Pipeline
from dglsess.runs.provenance import Provenance
from dglsess.runs.run import Report, Run, parse_device
from dglsess.runs.trained_sessions import TrainedSessions
from dglsess.storage.directories import lock_directory, write_draft
from dglsess.storage.errors import OutputInUseError
from dglsess.storage.lineage import build_dataset_paths, list_learned_periods
from dglsess.training.checkpoint import Checkpoint, CheckpointFile
from dglsess.training.distributed import ProcessGroup, join_process_group
from dglsess.training.stages import count_backfill_sessions, move_trained_sessions_first, plan_stages
from dglsess.training.trainer import Trainer

RUNS = Path("runs")


@dataclass(frozen=True)
class Job:
    """The options of `dglsess.train` that determine the trained weights."""

    name: str  # of the model
    dataset: Dataset
    recipe: str | None
    settings: Mapping[str, Any]
    seed: int
    device: str
    last_period: str  # to train on: 'train', 'valid' or 'test'
    parent: Run | None  # the run to update

    def build_identity(self, model: Model) -> dict[str, Any]:
        """Return the values that every process and a checkpoint must share. `model` has the resolved settings."""
        return {
            "model": self.name,
            "dataset": self.dataset.fingerprint,
            "seed": self.seed,
            "last period": self.last_period,
            "parent": self.parent and self.parent.learned.fingerprint,
            "parent training time": self.parent and self.parent.report.train_seconds,  # differs for any two runs
        } | dataclasses.asdict(model.config)


def train_run(
    job: Job, output: Path | None, overwrite: bool, resume: bool, checkpoint_seconds: float, progress: Progress
) -> Run:
    """Train `job` and save the run. The writing process holds the output's lock from the start.

    Args:
        job: What to train.
        output: The run's directory, or None for a new name under `runs/`.
        overwrite: Whether to replace a run or an unfinished training at `output`.
        resume: Whether to continue from a checkpoint.
        checkpoint_seconds: The minimum time between two checkpoints.
        progress: Receives each task's label, completed count and total.

    Raises:
        DglsessError: A setting is invalid, `output` is in use, the dataset has no new sessions, the processes differ
            in their dataset or settings, or the loss or a weight is not finite.
    """
    group = join_process_group()
    with ExitStack() as stack:
        path = _lock_output(stack, job.name, output, overwrite, resume) if group.is_writer else Path()
        path = group.broadcast_object(path)
        stack.enter_context(torch.random.fork_rng([]))  # restores the caller's random state
        torch.manual_seed(job.seed)
        return _train_and_save(job, group, path, output is None, overwrite, resume, checkpoint_seconds, progress)


def _train_and_save(
    job: Job,
    group: ProcessGroup,
    path: Path,
    is_default_path: bool,
    overwrite: bool,
    resume: bool,
    checkpoint_seconds: float,
    progress: Progress,
) -> Run:
    parent = job.parent
    recipe = job.recipe or (parent.recipe if parent else "default")
    pipeline = _build_pipeline(job, recipe).to(_select_device(job.device, group))
    provenance = Provenance.from_current_code(type(pipeline.model), pipeline.to_manifest())
    identity = job.build_identity(pipeline.model) | {"source hash": provenance.source_hash}
    group.validate_equal_values(identity | {"dglsess": provenance.versions["dglsess"]})

    dataset = job.dataset.reindex(parent.schema, parent.items) if parent else job.dataset
    catalog = dataset.catalog
    if view := pipeline.catalog_view:
        catalog = merge_catalogs(view.catalog, catalog or view.catalog)
    if catalog:
        pipeline.set_training_catalog(catalog, dataset.items)
    was_trained = parent.learned.find_trained(dataset) if parent else np.zeros(len(dataset.sessions), dtype=bool)
    reordered = move_trained_sessions_first(dataset, was_trained)
    backfill_count = count_backfill_sessions(pipeline.model, dataset, was_trained)
    stages = plan_stages(pipeline.model, reordered, int(was_trained.sum()), job.last_period, backfill_count)
    if not stages:
        advice = "" if job.last_period == "test" else " before its test period. Try --all-data"
        raise DglsessError(f"{dataset.path} holds nothing new to learn{advice}.")

    checkpoint_file = CheckpointFile(path, identity, checkpoint_seconds)
    if group.is_writer and is_default_path:
        checkpoint_file.paths[0].touch()  # lets --resume find the name before the first checkpoint
    trainer = Trainer(pipeline, reordered, job.seed, checkpoint_file, group, progress)
    checkpoint = _load_checkpoint(path, checkpoint_file, overwrite, resume) if group.is_writer else None
    if checkpoint := group.broadcast_object(checkpoint):
        trainer.load_checkpoint(checkpoint)
    try:
        trainer.fit_stages(stages)
    except DglsessError:
        if group.size == 1:  # a resumed training would fail in the same way
            checkpoint_file.delete_files()
        raise

    stop = dataset.ends[job.last_period]
    learned = TrainedSessions.from_dataset(dataset, was_trained, stop, parent.learned if parent else None)
    is_valid_period_new = len(reordered.samples("valid")) == len(dataset.samples("valid"))
    run = Run(
        path=path,
        name=job.name,
        recipe=recipe,
        pipeline=pipeline,
        reading=parent.reading if parent else dataset.reading,
        dataset_paths=build_dataset_paths(path, dataset.path),
        learned=learned,
        report=_build_report(job, trainer),
        valid_ranking=trainer.state.valid_ranking if is_valid_period_new else {},  # `compare` pairs ranks by index
        periods=list_learned_periods(dataset.ends, learned.sessions),
        provenance=provenance,
    )
    if group.is_writer:
        with write_draft(path, "run", overwrite) as draft:
            run.write_files(draft)
        checkpoint_file.delete_files()
    return run


def _load_checkpoint(path: Path, file: CheckpointFile, overwrite: bool, resume: bool) -> Checkpoint | None:
    """Return the checkpoint to resume from, if any."""
    saved_path = file.find_saved_path()
    if saved_path and not (resume or overwrite):
        raise DglsessError(f"{path} has an unfinished training. Continue it with --resume, or give --overwrite.")
    try:
        return file.read_checkpoint(saved_path) if resume and saved_path else None
    except DglsessError:
        if overwrite:  # a stale checkpoint must not block a scheduled job
            return None
        raise


def _build_report(job: Job, trainer: Trainer) -> Report:
    state = trainer.state
    return Report(
        train_seconds=trainer.elapsed_seconds,
        samples_per_second=state.sample_count / state.step_seconds if state.sample_count else None,
        epochs=state.epoch_count,
        valid=state.valid_metrics,
        history=state.history,
        seed=job.seed,
        device=job.device,
        parent=job.parent.learned.fingerprint if job.parent else None,
    )


def _build_pipeline(job: Job, recipe: str) -> Pipeline:
    """Return a new pipeline, or a copy of the parent's."""
    model_class, parent = get_model_class(job.name), job.parent
    if parent is None:
        has_attributes = bool(job.dataset.catalog and job.dataset.catalog.features)
        return Pipeline(model_class(model_class.configure(recipe, job.settings), job.dataset.schema), has_attributes)
    if (job.name, recipe) != (parent.name, parent.recipe):
        raise DglsessError(f"{parent.path} is {parent.name} with the {parent.recipe} recipe, and --from keeps both.")
    if job.dataset.schema.timed != parent.learned.timed:
        raise DglsessError(f"Only one of {job.dataset.path} and the data of {parent.path} has times. Train a new run.")
    config = parent.model.config.with_settings(job.settings)
    updatable = config.list_updatable_settings()
    for name, value in dataclasses.asdict(config).items():
        if value != getattr(parent.model.config, name) and name not in updatable:
            advice = f"It can change only {', '.join(updatable)}." if updatable else "Train a new run."
            raise DglsessError(f"--from cannot change the setting {name}. {advice}")
    pipeline = Pipeline(model_class(config, parent.schema))
    state = {key: array.copy() for key, array in parent.pipeline.get_state().items()}
    pipeline.set_state(state, parent.pipeline.to_manifest(), parent.items)
    return pipeline


def _select_device(name: str, group: ProcessGroup) -> torch.device:
    """Under torchrun, plain `cuda` gives each process its own GPU."""
    return parse_device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" and group.size > 1 else name)


def _lock_output(locks: ExitStack, name: str, output: Path | None, overwrite: bool, resume: bool) -> Path:
    """Add the lock of `output` to `locks`, or else that of the first available default path. Return the path."""
    if output is not None:
        locks.enter_context(lock_directory(output, "run", overwrite))
        return output
    for path in _list_unfinished_runs(name) if resume else generate_fresh_paths(RUNS / name):
        with suppress(OutputInUseError):
            locks.enter_context(lock_directory(path, "run", overwrite and resume))
            return path
    raise DglsessError(f"{RUNS}/ holds no interrupted training of {name}. Give the -o that it was started with.")


def _list_unfinished_runs(name: str) -> list[Path]:
    """Return the default paths of the model `name` that have a checkpoint, newest first."""
    modified_times = {}
    for run_pattern in (name, f"{name}-[0-9]*"):
        for checkpoint in [*RUNS.glob(f"{run_pattern}.checkpoint"), *RUNS.glob(f"{run_pattern}/*.checkpoint")]:
            with suppress(FileNotFoundError):  # its training has just finished
                path = checkpoint.with_suffix("") if checkpoint.parent == RUNS else checkpoint.parent
                modified_times[path] = checkpoint.stat().st_mtime
    return sorted(modified_times, key=modified_times.__getitem__, reverse=True)
