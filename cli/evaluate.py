"""`dglsess eval`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import dglsess

from .arguments import PATH
from .latest import resolve_latest
from .output import (
    device_option,
    format_percent,
    json_option,
    print_json,
    print_stderr,
    print_table,
    print_text,
    show_progress,
)

if TYPE_CHECKING:
    from dglsess.evaluation.evaluate import Evaluation, Slice

data_option = click.option("--data", type=PATH, metavar="DATASET", help="By default the dataset of the run.")
split_option = click.option("--split", type=click.Choice(["valid", "test"]), default="test", show_default=True)


@click.command("eval")
@click.argument("run", type=PATH, required=False)
@data_option
@split_option
@click.option("-k", type=int, multiple=True, metavar="N", help="A list length to score.  [default: 5 and 20]")
@click.option("--by-length", is_flag=True, help="Break the scores down by the prefix's length.")
@click.option("--by-behavior", is_flag=True, help="... by the behaviors that the prefix holds.")
@click.option("--by-repeat", is_flag=True, help="... by whether the label repeats an item of the prefix.")
@click.option("--exclude-seen", is_flag=True, help="Never rank the prefix's own items; a repeat is then a miss.")
@click.option("--plot", type=PATH, metavar="FILE", help="Chart the scores by length: .png, .svg or .pdf.")
@device_option
@json_option
def command(
    run: Path | None,
    by_length: bool,
    by_behavior: bool,
    by_repeat: bool,
    plot: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Score a run, by default the latest, against the whole catalog."""
    if plot:
        from dglsess.figures import validate_figure_path

        validate_figure_path(plot)
    run = resolve_latest("run", run)
    with show_progress() as progress:
        evaluation = dglsess.evaluate(run, progress=progress, **options)
    for warning in evaluation.warnings:
        print_stderr(f"Warning: {warning}")
    if as_json:
        print_json(evaluation.describe())
    else:
        show(evaluation, by_length, by_behavior, by_repeat)
    if plot:
        from dglsess.evaluation.plots import plot_accuracy_by_length
        from dglsess.figures import save_figure

        save_figure(plot_accuracy_by_length(evaluation), plot)
        print_stderr(f"Wrote {plot}")


def show(evaluation: Evaluation, by_length: bool, by_behavior: bool = False, by_repeat: bool = False) -> None:
    """Print the metrics of `evaluation`, then a table for each requested breakdown."""
    from dglsess.evaluation.evaluate import NEW_ITEM_SLICE
    from dglsess.evaluation.metrics import MIN_SESSION_COUNT

    title = f"{evaluation.run} on the {evaluation.split} period of {evaluation.dataset}"
    print_text(f"{title}: {evaluation.samples:,} samples from {evaluation.sessions:,} sessions", "bold")
    names = [f"{name}@{k}" for k in evaluation.ks for name in ("hr", "mrr", "ndcg", "coverage")]
    rows = [
        [
            name.upper(),
            format_percent(evaluation.metrics[name]),
            f"{100 * interval[0]:.1f}–{100 * interval[1]:.1f}" if (interval := evaluation.intervals.get(name)) else "",
        ]
        + [format_percent(scores[name]) if name in scores else "" for scores in evaluation.baselines.values()]
        for name in names
    ]
    print_table(["Percent", evaluation.model, "95% interval", *evaluation.baselines], rows)
    for is_requested, title, slices in (
        (by_length, "Length", evaluation.by_length),
        (by_behavior, "Prefix", evaluation.by_prefix),
        (by_repeat or any(each.name == NEW_ITEM_SLICE for each in evaluation.by_label), "Label", evaluation.by_label),
    ):
        if is_requested:
            _print_slices(title, slices, evaluation.ks[-1])
    print_text(
        f"{evaluation.unknown_labels:,} labels ({evaluation.unknown_labels / evaluation.samples:.1%}) are in neither "
        "the catalog nor their prefix, and count as misses."
    )
    if evaluation.sessions < MIN_SESSION_COUNT:
        print_stderr(f"Intervals need {MIN_SESSION_COUNT} sessions, and the period has {evaluation.sessions}.")


def _print_slices(title: str, slices: list[Slice], k: int) -> None:
    names = [f"hr@{k}", f"mrr@{k}"]
    rows = [
        [part.name, part.samples]
        + [format_percent(part.metrics[name], part.intervals[name]) for name in names]
        + [format_percent(part.baselines["s-pop"][name]) for name in names]
        for part in slices
    ]
    print_table([title, "Samples", *map(str.upper, names), "s-pop HR", "s-pop MRR"], rows)
