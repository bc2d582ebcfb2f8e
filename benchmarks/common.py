"""What the benchmarks share: the data sets, a work directory that lets them resume, and Markdown tables."""

import argparse
import contextlib
import json
import math
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import dglsess
from dglsess.data.sessions import Samples

WARM_UP_STEPS = 10
SPLITS = ["diginetica", "yoochoose1_64", "retailrocket", "tmall"]
# name -> the file under logs/, and its flags
LOGS: dict[str, tuple[str, dict[str, Any]]] = {
    "retailrocket-8days": ("retailrocket-8days.tsv", {}),
    "retailrocket-8days-category": ("retailrocket-8days.tsv", {"context": "CatId"}),
    "retailrocket-buyers": ("retailrocket-buyers.csv", {}),
    "yoochoose-week": ("yoochoose-week.tsv.gz", {"context": "CatId"}),
    "rees46-electronics": ("rees46-electronics.csv.gz", {}),
    "taobao-100k": ("taobao-100k.csv.gz", {}),
    "mipt-shop": ("mipt-shop.csv.gz", {"target": "purchase"}),
    "diginetica-sample": ("diginetica-sample", {}),
    "globo-news": ("globo-news.parquet", {}),
}


@dataclass(frozen=True)
class Bench:
    data: Path  # holds benchmarks/ and logs/
    work: Path

    def dataset(self, name: str) -> dglsess.Dataset:
        path = self.work / "datasets" / name
        if path.exists():
            return dglsess.Dataset.load(path)
        if name in LOGS:
            return dglsess.preprocess(self.data / "logs" / LOGS[name][0], path, **LOGS[name][1])
        return dglsess.preprocess(self.data / "benchmarks" / name, path)

    def run(self, model: str, name: str, recipe: str = "default", seed: int = 0, **settings: Any) -> dglsess.Run:
        """The finished run if there is one; otherwise it is trained, from its checkpoint if there is one."""
        path = self._path(model, name, recipe, seed, settings)
        if not path.exists():
            print(f"Training {path}", file=sys.stderr, flush=True)
            dglsess.train(model, self.dataset(name), path, recipe=recipe, seed=seed, resume=True, settings=settings)
        return dglsess.Run.load(path)

    def commands(self, model: str, name: str) -> dict[str, Any]:
        """The test metrics, seconds and peak memory of a default `train` and its `eval`, kept once measured."""
        path = self._path(model, name, "default", 0, {})
        record = path.with_name(f"{path.name}.json")
        if not record.exists():
            print(f"Training {path}", file=sys.stderr, flush=True)
            _, train_seconds, train_peak = measure_command(
                "train", model, self.dataset(name).path, "-o", path, "--overwrite"
            )
            scored, eval_seconds, eval_peak = measure_command("eval", path)
            costs = {"train_seconds": train_seconds, "eval_seconds": eval_seconds}
            record.write_text(json.dumps(costs | {"peak_gb": max(train_peak, eval_peak), "metrics": scored["metrics"]}))
        return json.loads(record.read_text())

    def _path(self, model: str, name: str, recipe: str, seed: int, settings: dict[str, Any]) -> Path:
        words = [model, recipe, *(f"{key}={value}" for key, value in settings.items()), f"seed{seed}"]
        return self.work / "runs" / name / "-".join(words)


def build_parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_argument("data", type=Path, help="the directory with benchmarks/ and logs/")
    arguments.add_argument("--work", type=Path, default=Path(__file__).parent / "work")
    return arguments


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    for row in [header, [":--", *["--:"] * (len(header) - 1)]]:
        print(f"| {' | '.join(row)} |")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()


def format_metrics(metrics: dict[str, float]) -> str:
    return f"{100 * metrics['hr@20']:.2f} / {100 * metrics['mrr@20']:.2f}"


def describe_hardware() -> str:
    import torch

    cpu = torch.cpu.get_capabilities()
    bfloat16 = "with" if cpu.get("avx512_bf16") or cpu.get("amx_bf16") else "without"
    versions = f"torch {torch.__version__}, Python {platform.python_version()}"
    return f"{os.cpu_count()} cores of {cpu['cpu_name']} {bfloat16} bf16, {versions}"


def list_prefix_ids(dataset: dglsess.Dataset, samples: Samples) -> list[list[str]]:
    """The samples' last 50 items, as raw ids."""
    events = dataset.sessions.gather_windows(samples.session, samples.length, 50)
    return [[dataset.items[item] for item in items] for items in np.split(events.item, events.offsets[1:-1])]


def build_command(*arguments: Any) -> list[str]:
    return [sys.executable, "-m", "dglsess_cli", *map(str, arguments)]


def measure_command(*arguments: Any) -> tuple[Any, float, float]:
    """Run a dglsess command with --json: its output, its seconds and its peak memory in GB."""
    started = time.perf_counter()
    with subprocess.Popen(build_command(*arguments, "--json"), stdout=subprocess.PIPE) as process:
        output = process.stdout.read() if process.stdout else b""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"dglsess {arguments[0]} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return json.loads(output.splitlines()[0]), time.perf_counter() - started, peak


class _StopTraining(Exception):
    pass


def train_until(
    should_stop: Callable[[int, int], bool], model: str, dataset: dglsess.Dataset, recipe: str, **settings: Any
) -> None:
    """Train until `enough(samples done, of total)`, which is asked after each step."""

    def watch(task: str, done: int, total: int) -> None:
        if should_stop(done, total):
            raise _StopTraining

    with tempfile.TemporaryDirectory() as directory, contextlib.suppress(_StopTraining):
        options = {"recipe": recipe, "checkpoint_seconds": math.inf, "progress": watch, "settings": settings}
        dglsess.train(model, dataset, Path(directory, "run"), **options)


def measure_training_rate(
    model: str, dataset: dglsess.Dataset, recipe: str = "default", seconds: float = 6, **settings: Any
) -> float:
    """Samples per second, batch building included, over the first seconds of a training after a warm-up."""
    marks: list[tuple[float, int]] = []

    def should_stop(done: int, total: int) -> bool:
        marks.append((time.perf_counter(), done))
        return len(marks) > WARM_UP_STEPS and (marks[-1][0] - marks[WARM_UP_STEPS][0] > seconds or done == total)

    train_until(should_stop, model, dataset, recipe, **settings)
    (first_time, first_done), (last_time, last_done) = marks[WARM_UP_STEPS], marks[-1]
    return (last_done - first_done) / (last_time - first_time)
