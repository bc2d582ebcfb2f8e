from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import dglsess

from .arguments import PATH, parse_pairs
from .latest import record_latest, resolve_latest
from .output import device_option, format_percent, json_option, print_json, print_table, print_text, show_progress
from .signals import handle_termination

if TYPE_CHECKING:
    from dglsess import Run


@click.command("train")
@click.argument("model")
@click.argument("dataset", type=PATH, required=False)
@click.option("-o", "--output", type=PATH, metavar="RUN", help="By default a fresh name under runs/.")
@click.option("--overwrite", is_flag=True, help="Replace the run at -o.")
@click.option("--recipe", metavar="NAME", help="default; best, slower and more accurate; or paper, as published.")
@click.option("--epochs", type=click.IntRange(1), metavar="N", help="By default set from the data's size.")
@click.option("--batch-size", type=click.IntRange(1), metavar="N", help="By default set from the data's size.")
@click.option(
    "--set",
    "settings",
    metavar="KEY=VALUE",
    multiple=True,
    callback=parse_pairs,
    help="A setting that `dglsess models MODEL` lists.",
)
@click.option("--seed", type=int, default=0, show_default=True, metavar="N")
@device_option
@click.option("--no-refit", is_flag=True, help="Do not learn the validation period at the end.")
@click.option("--all-data", is_flag=True, help="Learn the test period too, for going live.")
@click.option("--resume", is_flag=True, help="Continue this command's interrupted training.")
@click.option("--from", "start_from", type=PATH, metavar="RUN", help="Update that run with the dataset's new sessions.")
@click.option(
    "--checkpoint-seconds",
    type=click.FloatRange(0),
    default=10,
    show_default=True,
    metavar="S",
    help="Time between checkpoints.",
)
@json_option
def command(
    model: str,
    dataset: Path | None,
    epochs: int | None,
    batch_size: int | None,
    no_refit: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Train MODEL on a dataset, by default the latest.

    MODEL is hicg, hicg-cl, ca-ggnn or any other that `dglsess models` lists.
    """
    options["settings"] |= {key: value for key, value in (("epochs", epochs), ("batch_size", batch_size)) if value}
    dataset = resolve_latest("dataset", dataset)
    from dglsess.training.distributed import join_process_group
    from dglsess.training.threads import limit_thread_count

    limit_thread_count()
    join_process_group()  # waits for the other processes in native code, where a Python signal handler could not run
    with handle_termination(), show_progress() as progress:
        run = dglsess.train(model, dataset, refit=not no_refit, progress=progress, **options)
    record_latest("run", run.path)
    if as_json:
        print_json(run.describe())
    else:
        show(run)


def show(run: Run) -> None:
    """Print the learning curve and the validation metrics of a new `run`."""
    report = run.report
    rate = f", at {report.samples_per_second:,.0f} samples/s" if report.samples_per_second else ""
    print_text(
        f"Trained {run.name} ({run.recipe} recipe) on {len(run.items):,} items in {report.train_seconds:.1f} s{rate}",
        "bold",
    )
    if report.history:
        rows = [
            [
                f"{epoch['epoch']:g}",
                f"{epoch['loss']:.3f}",
                *(format_percent(epoch[m]) if m in epoch else "-" for m in ("hr@20", "mrr@20")),
            ]
            for epoch in report.history
        ]
        print_table(["Epoch", "Loss", "Network HR@20", "Network MRR@20"], rows)
    if report.valid:
        print_text(
            "Validation: "
            + ", ".join(f"{m.upper()} {format_percent(report.valid[m])}" for m in ("hr@20", "mrr@20", "ndcg@20"))
        )
    else:
        print_text("Not validated: the validation period has no samples that are new to the model.")
    print_text(f"Wrote {run.path}", "bold")
