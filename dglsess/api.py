"""The functions that the CLI and the examples call. Each imports torch only if it needs it."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dglsess.data.dataset import Dataset
from dglsess.data.options import Reading, SplitOptions, parse_memory_limit
from dglsess.data.store import generate_fresh_paths
from dglsess.errors import DglsessError, build_unknown_name_error
from dglsess.inspection import inspect_directory
from dglsess.preprocessing.build import build_dataset
from dglsess.progress import Progress, silent
from dglsess.storage.errors import OutputInUseError

if TYPE_CHECKING:
    from dglsess.evaluation.compare import Comparison
    from dglsess.evaluation.evaluate import Evaluation
    from dglsess.runs.run import Run

type StrPath = str | os.PathLike[str]
DATASETS = Path("datasets")


def preprocess(
    log: Any,
    output: StrPath | None = None,
    *,
    test: Any = None,
    items: Any = None,
    attribute_type: Mapping[str, str] | None = None,
    memory_limit: str = "4GB",
    overwrite: bool = False,
    progress: Progress = silent,
    **options: Any,
) -> Dataset:
    """Turn a log into a dataset, by default under `datasets/`.

    `log`, `test` and the item table `items` are each a path, a directory, a glob, a pandas, Polars or Arrow frame,
    or a list of those. `attribute_type` maps a column of `items`, or one named by `attribute`, to its type.
    `options` are the command's flags with underscores: the fields of `Reading` and `SplitOptions`.
    """
    reading_names, split_names = ([field.name for field in dataclasses.fields(cls)] for cls in (Reading, SplitOptions))
    for name in options.keys() - {*reading_names, *split_names}:
        raise build_unknown_name_error("option", name, [*reading_names, *split_names])
    reading = Reading(**{name: options[name] for name in reading_names if options.get(name) is not None})
    split_options = SplitOptions(**{name: options[name] for name in split_names if options.get(name) is not None})
    memory_bytes = parse_memory_limit(memory_limit)
    if output:
        return build_dataset(
            log, test, Path(output), reading, split_options, memory_bytes, overwrite, progress, items, attribute_type
        )
    paths = generate_fresh_paths(DATASETS / _derive_dataset_name(log))
    while True:
        with suppress(OutputInUseError):  # a concurrent command took the path first
            return build_dataset(
                log, test, next(paths), reading, split_options, memory_bytes, False, progress, items, attribute_type
            )


def train(
    model: str,
    dataset: Dataset | StrPath,
    output: StrPath | None = None,
    *,
    recipe: str | None = None,
    seed: int = 0,
    device: str = "cpu",
    refit: bool = True,
    all_data: bool = False,
    start_from: "Run | StrPath | None" = None,
    resume: bool = False,
    overwrite: bool = False,
    checkpoint_seconds: float = 10,
    progress: Progress = silent,
    settings: Mapping[str, Any] | None = None,
    **more_settings: Any,
) -> "Run":
    """Train a model and save the run, by default under `runs/`.

    The model's settings, such as `epochs=3` or `dim=128`, go in `settings` or are given by name.
    """
    from dglsess.training.job import Job, train_run

    if all_data and not refit:
        raise DglsessError("--all-data learns the validation period too, so it cannot go with --no-refit.")
    if not 0 <= seed < 2**63:
        raise DglsessError(f"--seed takes an integer from 0 to 2^63 - 1, not {seed}.")
    last_period = "test" if all_data else "valid" if refit else "train"
    parent = None if start_from is None else _load_run(start_from, "cpu")
    job = Job(
        model, _load_dataset(dataset), recipe, {**(settings or {}), **more_settings}, seed, device, last_period, parent
    )
    return train_run(job, Path(output) if output else None, overwrite, resume, checkpoint_seconds, progress)


def evaluate(
    run: "Run | StrPath",
    data: Dataset | StrPath | None = None,
    *,
    split: str = "test",
    k: int | Sequence[int] = (),
    exclude_seen: bool = False,
    device: str | None = None,
    progress: Progress = silent,
) -> "Evaluation":
    """Score a run on its own dataset, or on `data`. Metrics at 5 and 20 are always included."""
    from dglsess.evaluation.evaluate import evaluate_run

    run = _load_run(run, device)
    dataset = run.dataset() if data is None else _load_dataset(data)
    return evaluate_run(run, dataset, split, [k] if isinstance(k, int) else k, exclude_seen, progress)


def compare(
    runs: Sequence["Run | StrPath"],
    data: Dataset | StrPath | None = None,
    *,
    split: str = "test",
    progress: Progress = silent,
) -> "Comparison":
    """Score runs on the same samples. Runs that differ only by seed are pooled."""
    from dglsess.evaluation.compare import compare_runs

    loaded = (_load_run(run, "cpu") for run in runs)
    return compare_runs(loaded, None if data is None else _load_dataset(data), split, progress)


def info(path: StrPath) -> dict[str, Any]:
    """Verify the dataset or run at `path`, and return what `dglsess info --json` prints.

    Raises:
        DglsessError: `path` is neither a dataset nor a run, or is unreadable or damaged.
    """
    return inspect_directory(Path(path))[0]


def _load_dataset(dataset: Dataset | StrPath) -> Dataset:
    if isinstance(dataset, Dataset):
        return dataset
    return Dataset.load(dataset) if isinstance(dataset, str | os.PathLike) else preprocess(dataset)


def _load_run(run: Run | StrPath, device: str | None) -> Run:
    from dglsess.runs.run import Run

    return Run.resolve(run, device)


def _derive_dataset_name(log: Any) -> str:
    """Return the default name of the dataset of `log`."""
    first = log[0] if isinstance(log, list | tuple) and log else log
    name = Path(first).absolute().name.split(".")[0] if isinstance(first, str | os.PathLike) else ""
    return "".join(char for char in name if char.isalnum() or char in "-_").strip("-_") or "dataset"
