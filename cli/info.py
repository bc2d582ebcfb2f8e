from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from . import preprocess
from .arguments import PATH
from .latest import has_latest, resolve_latest
from .output import format_percent, json_option, print_json, print_text


@click.command("info")
@click.argument("path", metavar="[RUN|DATASET]", type=PATH, required=False)
@json_option
def command(path: Path | None, as_json: bool) -> None:
    """Describe a run or a dataset: by default the latest run, or else the latest dataset."""
    from dglsess.inspection import inspect_directory

    path = resolve_latest("run" if has_latest("run") else "dataset", path)
    description, dataset = inspect_directory(path)
    if as_json:
        print_json(description)
        return
    size = _format_size(description["size_bytes"])
    print_text(f"{path}: a {description['kind']}, format version {description['format_version']}, {size}", "bold")
    if dataset is None:
        _print_run(description)
    else:
        preprocess.show(dataset, is_new=False)


def _print_run(run: Mapping[str, Any]) -> None:
    if run["changed_settings"] is None:
        settings = f"all, because the model is not installed: {_format_pairs(run['settings'])}"
    else:
        settings = _format_pairs(run["changed_settings"]) or "the recipe's defaults"
    scores = [
        f"{name.upper()} {format_percent(run['valid'][name])}"
        for name in ("hr@20", "mrr@20", "ndcg@20")
        if run["valid"]
    ]
    periods = ", ".join(run["periods"] or ["unknown without the dataset"])
    lines = {
        "model": f"{run['model']} ({run['recipe']} recipe, seed {run['seed']})",
        "settings": settings,
        "catalog": f"{run['items']:,} items",
        "behaviors": f"{', '.join(run['behaviors'])} (target: {run['target']})",
        "columns": _format_pairs(run["columns"]) or "none",
        "context": ", ".join(run["context"]) or "none",
        "dataset": run["dataset"] + ("" if run["dataset_found"] else " (moved or changed since training)"),
        "periods": periods + (f"; updates a run of dataset {run['parent']}" if run["parent"] else ""),
        "validation": ", ".join(scores) or "none",
        "versions": _format_pairs(run["versions"]) or "not recorded",
    }
    if run["source_hash"]:
        lines["source hash"] = run["source_hash"]
    for label, text in lines.items():
        print_text(f"  {label:<12}{text}")
    for warning in run["warnings"]:
        print_text(f"Warning: {warning}", "yellow")


def _format_pairs(pairs: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in pairs.items())


def _format_size(byte_count: int) -> str:
    unit, scale = ("GB", 10**9) if byte_count >= 10**9 else ("MB", 10**6) if byte_count >= 10**6 else ("kB", 10**3)
    return f"{byte_count / scale:,.1f} {unit}"
