from contextlib import suppress
from pathlib import Path

import click

import dglsess

from . import evaluate, preprocess, recommend, train
from .arguments import PATH
from .latest import record_latest
from .output import print_text, show_progress


@click.command("demo")
@click.option("-o", "--output", type=PATH, metavar="DIR", help="A new or empty directory; by default a fresh demo/.")
def command(output: Path | None) -> None:
    """Run the whole job on a small simulated shop."""
    from dglsess.storage.directories import is_empty_directory
    from dglsess.storage.locks import lock_path

    directory = output or _create_fresh_directory()
    if directory.exists() and not is_empty_directory(directory):
        raise click.ClickException(f"{directory} is not empty. Choose another -o.")
    with lock_path(directory):
        _run_demo(directory)


def _create_fresh_directory() -> Path:
    from dglsess.data.store import generate_fresh_paths

    paths = generate_fresh_paths("demo")
    while True:
        with suppress(FileExistsError):  # a concurrent command took the path first
            (path := next(paths)).mkdir()
            return path


def _run_demo(directory: Path) -> None:
    from dglsess.preprocessing.simulate import simulate_item_table

    log = dglsess.simulate(directory / "synthetic-events.csv")
    items = simulate_item_table(directory / "synthetic-items.csv")
    print_text(f"Simulated a shop in {log} and {items}. The data is synthetic, and so is every figure below.")

    _print_command(f"preprocess {log} --items {items} --context device -o {directory / 'dataset'}")
    dataset = dglsess.preprocess(log, directory / "dataset", items=items, context=["device"])
    preprocess.show(dataset)
    record_latest("dataset", dataset.path)

    _print_command(f"train hicg -o {directory / 'run'}")
    with show_progress() as progress:
        run = dglsess.train("hicg", dataset, directory / "run", progress=progress)
    train.show(run)
    record_latest("run", run.path)

    _print_command("eval --by-length")
    evaluate.show(dglsess.evaluate(run), by_length=True)

    _print_command(f"recommend {run.path} sku-0 sku-1 sku-1:cart -k 5")
    recommender = dglsess.Recommender(run)
    recommend.show(recommender.recommend(["sku-0", "sku-1", ("sku-1", "cart")], k=5), recommender.catalog)


def _print_command(arguments: str) -> None:
    print_text(f"\n$ dglsess {arguments}", "bold cyan")
