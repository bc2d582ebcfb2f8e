from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import click

import dglsess

from .arguments import PATH, parse_events
from .latest import resolve_latest
from .output import json_option, print_json, print_stderr, print_table, print_text


@click.command("graph")
@click.argument("items", metavar="[ITEM[:BEHAVIOR]]...", nargs=-1)
@click.option("--data", type=PATH, metavar="DATASET", help="Draw a session of this dataset; by default the latest.")
@click.option("--session", type=int, metavar="N", help="Its number, from 0. By default one with many behaviors.")
@click.option("--chain", metavar="BEHAVIOR", help="The behavior that chains typed events.  [default: view]")
@click.option("--no-crossing", is_flag=True, help="The paper's other construction: one relation for all others.")
@click.option("-o", "--output", type=PATH, metavar="FILE", help=".png, .svg or .pdf; by default a fresh graph.png.")
@json_option
def command(
    items: tuple[str, ...],
    data: Path | None,
    session: int | None,
    chain: str | None,
    no_crossing: bool,
    output: Path | None,
    as_json: bool,
) -> None:
    """Draw one session's heterograph: of typed events, such as a b b:cart c, or from a dataset."""
    from dglsess.figures import save_figure
    from dglsess.graph.drawing import SessionGraph

    if items and (data or session is not None):
        raise click.UsageError("Give a session's events, or --data and --session, not both.")
    if items:
        graph = SessionGraph.of_events(parse_events(items), chain, not no_crossing)
    else:
        graph = SessionGraph.of_dataset(dglsess.Dataset.load(resolve_latest("dataset", data)), session, not no_crossing)
    with nullcontext(output) if output else _reserve_fresh_file() as output:
        save_figure(graph.draw(), output)
    if as_json:
        print_json({"events": graph.events, "edges": graph.edges, "picture": str(output)})
        return
    print_text(" ".join(f"{item}:{behavior}" for item, behavior in graph.events))
    rows = [[relation, ", ".join(f"{a} → {b}" for a, b in edges)] for relation, edges in graph.edges.items()]
    print_table(["Relation", "Edges"], rows, text_columns=2)
    print_stderr(f"Wrote {output}")


@contextmanager
def _reserve_fresh_file() -> Iterator[Path]:
    """Yield a default path as an empty file, which is deleted if the block raises."""
    from dglsess.data.store import generate_fresh_paths

    for path in generate_fresh_paths("graph", ".png"):
        with suppress(FileExistsError):  # a concurrent command took the path first
            path.touch(exist_ok=False)
            break
    try:
        yield path
    except BaseException:
        path.unlink(missing_ok=True)
        raise
