"""`dglsess compare`."""

from pathlib import Path

import click

import dglsess

from .arguments import PATH
from .evaluate import data_option, split_option
from .output import json_option, print_json, print_lines, print_stderr, print_table, print_text, show_progress

SHORT_NAMES = {
    "Seeds": "n",
    "NDCG@20": "NDCG",
    "Coverage": "Cov.",
    "Popularity": "Pop.",
    "Train s": "Train\ns",
    "Latency ms": "ms",
}


@click.command("compare")
@click.argument("runs", metavar="RUN...", type=PATH, nargs=-1, required=True)
@data_option
@split_option
@click.option(
    "--format", "table_format", type=click.Choice(["csv", "markdown", "latex"]), help="Print the table in this format."
)
@click.option("--report", type=PATH, metavar="FILE.html", help="Write the table and its charts as one page.")
@json_option
def command(
    runs: tuple[Path, ...], data: Path | None, split: str, table_format: str | None, report: Path | None, as_json: bool
) -> None:
    """Compare runs on the same samples. Runs that differ only by seed are pooled."""
    from dglsess.evaluation import tables

    if report:
        from dglsess.evaluation.report import validate_report_path, write_report

        validate_report_path(report)
    with show_progress() as progress:
        finished = [run for run in runs if not _is_unfinished(run)]  # so that runs/* works
        comparison = dglsess.compare(finished, data, split=split, progress=progress)
    if as_json:
        print_json(comparison.describe())
    elif table_format:
        print_lines([tables.FORMATS[table_format](comparison).removesuffix("\n")])
    else:
        header, *rows = tables.build_cells(comparison)
        print_text(f"{comparison.samples:,} {split} samples of {comparison.dataset}", "bold")
        # Short names, and each interval under its figure, fit the table into 80 columns.
        header = [SHORT_NAMES.get(name, name) for name in header]
        print_table(header, [[row[0], *(cell.replace(" (", "\n").rstrip(")") for cell in row[1:])] for row in rows])
        print_stderr(tables.LEGEND)
    for text in [*comparison.notes, *(f"Warning: {warning}" for warning in comparison.warnings)]:
        print_stderr(text)
    if report:
        write_report(comparison, report)
        print_stderr(f"Wrote {report}")


def _is_unfinished(path: Path) -> bool:
    """Return whether `path` is a working file, or a directory that holds only those of a training."""
    from dglsess.storage.directories import is_empty_directory
    from dglsess.storage.paths import is_inner_working_name, is_working_name

    if is_working_name(path.name) and (path.name.startswith(".") or not path.is_dir()):
        return True
    return is_empty_directory(path) and any(is_inner_working_name(entry.name) for entry in path.iterdir())
