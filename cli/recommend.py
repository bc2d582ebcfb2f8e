import json
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import dglsess

from .arguments import PATH, list_options, parse_boosts
from .output import device_option, json_option, print_lines, print_stderr, print_table, print_text

if TYPE_CHECKING:
    from dglsess import Recommendation, Recommender
    from dglsess.data.catalog import Catalog

MAX_TITLE_LENGTH = 80


@click.command("recommend")
@click.argument("run", type=PATH)
@click.argument("items", metavar="[ITEM[:BEHAVIOR]]...", nargs=-1)
@click.option("--input", "log", metavar="LOG", help="Recommend for every session of this log.")
@click.option("--encoding", metavar="NAME", help="Of that log.  [default: utf-8]")
@click.option("-o", "--output", type=PATH, metavar="FILE", help="Write a row for each item: .csv, .jsonl or .parquet.")
@list_options
@click.option("--exclude-seen", is_flag=True, help="Leave out the session's own items.")
@click.option("--pin", metavar="ITEM", multiple=True, help="Put this item first.")
@click.option(
    "--boost",
    metavar="JSON",
    multiple=True,
    callback=parse_boosts,
    help="""Such as '{"filter": {"sale": true}, "factor": 2}'.""",
)
@click.option("--explain", is_flag=True, help="Show each item's candidate generators and main features.")
@device_option
@json_option
def command(
    run: Path,
    items: tuple[str, ...],
    log: str | None,
    encoding: str | None,
    output: Path | None,
    table: str | None,
    device: str,
    as_json: bool,
    **options: Any,
) -> None:
    """Recommend the next items for one session, or for each session of a log.

    Give the session's events oldest first, such as: 42 17 17:cart. Without any, popular items come back.
    """
    from dglsess.ingestion.sources import expand_sources
    from dglsess.recommendation_export import write_recommendations

    if items and log is not None:
        raise click.UsageError("Give a session's items or --input, not both.")
    if output and any(source and output.resolve() in expand_sources(source) for source in (log, table)):
        raise click.UsageError(f"{output} is part of the input. Choose another -o.")
    if options["explain"] and (output or (log is not None and not as_json)):
        raise click.UsageError("--explain needs one session, or --json; it cannot go with -o.")
    if options["fields"] and log is not None and not (output or as_json):
        raise click.UsageError("--fields with --input needs -o or --json.")
    recommender = load_recommender(run, device, table)
    options = normalize_options(options, recommender.catalog)
    dropped: dict[str, int] = {}
    if log is not None:
        answers = recommender.recommend_log(log, encoding=encoding, dropped=dropped, **options)
    else:
        answers = iter([recommender.recommend(list(map(recommender.parse_event, items)), **options)])
    if log is None and not output and not as_json:
        show(next(answers), recommender.catalog)
        return

    counts: Counter[bool] = Counter()
    answers = _count_popular(answers, counts)
    if output:
        write_recommendations(answers, output, options["fields"] or (), recommender.catalog)
        print_stderr(f"Wrote {output}")
    else:
        print_lines(json.dumps(answer.describe()) if as_json else _format_line(answer) for answer in answers)
    for reason, row_count in dropped.items():
        print_stderr(f"Dropped {row_count:,} rows: {reason}")
    if log is not None and counts[True]:
        print_stderr(
            f"{counts[True]:,} of {counts.total():,} sessions ({counts[True] / counts.total():.0%}) hold no item "
            "that the run knows, and got popular items."
        )
    if options["candidates"] and (unknown := recommender.recommend([], candidates=options["candidates"]).unknown_items):
        print_stderr(f"Candidates unknown to this run: {_join_ids(unknown)}")


def load_recommender(run: Path, device: str, table: str | None) -> Recommender:
    """Load `run`, with `table` instead of its own item table if one is given."""
    recommender = dglsess.Recommender.load(run, device)
    if table is None:
        return recommender
    from dglsess.ingestion.item_table import reload_item_table

    catalog = reload_item_table(table, recommender.run.reading, recommender.catalog, recommender.run.items)
    return recommender.with_catalog(catalog)


def normalize_options(options: dict[str, Any], catalog: Catalog | None) -> dict[str, Any]:
    """Replace the empty tuple of an absent option by None, and split `fields` at commas outside attribute names."""
    attributes = {} if catalog is None else catalog.attributes
    fields = [name for text in options["fields"] for name in ([text] if text in attributes else text.split(","))]
    options = {name: None if value == () else value for name, value in options.items()}
    return options | {"fields": list(dict.fromkeys(fields)) or None}


def get_titles(catalog: Catalog | None, ids: list[str]) -> list[str] | None:
    """Return each item's title, truncated to `MAX_TITLE_LENGTH`, or None if `catalog` has no title column."""
    if catalog is None or (attribute := catalog.attributes.get(catalog.source.get("title", ""))) is None:
        return None
    titles = [" ".join(_format_value(attribute.get_value(row)).split()) for row in catalog.find_rows(ids).tolist()]
    return [title if len(title) <= MAX_TITLE_LENGTH else f"{title[: MAX_TITLE_LENGTH - 3]}..." for title in titles]


def show(answer: Recommendation, catalog: Catalog | None = None) -> None:
    """Print a table of the items with their titles and fields, and any notes on the request."""
    fields = answer.fields or []
    columns = [("Item", answer.items)]
    field_names = list(fields[0]) if fields else []
    if catalog is not None and catalog.source.get("title") not in field_names:
        titles = get_titles(catalog, answer.items)
        columns += [] if titles is None else [("Title", titles)]
    columns += [(name, [_format_value(values[name]) for values in fields]) for name in field_names]
    header = ["Rank", *(name for name, _ in columns), "Score"]
    rows = [
        [index + 1, *(cells[index] for _, cells in columns), f"{score:.4g}"]
        for index, score in enumerate(answer.scores)
    ]
    if answer.explanations is None:
        print_table(header, rows, text_columns=len(header) - 1)
    else:
        for row, explanation in zip(rows, answer.explanations, strict=True):
            effects = "\n".join(f"{effect:+.2f} {name}" for name, effect in explanation.features.items())
            row += ["\n".join(explanation.generators), effects]
        print_table([*header, "Generators", "Largest feature effects"], rows, text_columns=len(header) + 2)
    if answer.unknown_items:
        print_text(f"Unknown to this run: {_join_ids(answer.unknown_items, ', ')}")
    for event in answer.ignored_events:
        print_text(
            f"Ignored the event {event['item']}:{event['behavior']}"
            if event["behavior"]
            else f"Ignored {event['item']}"
        )
    if answer.popular:
        print_text("No item of the session is known, so the list holds what is popular now.")


def _format_value(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(value)
    return "" if value is None else f"{value:.15g}" if isinstance(value, float) else str(value)


def _count_popular(answers: Iterable[Recommendation], counts: Counter[bool]) -> Iterator[Recommendation]:
    for answer in answers:
        counts[answer.popular] += 1
        yield answer


def _format_line(answer: Recommendation) -> str:
    return f"{_join_ids([answer.session or ''])}{' (popular)' * answer.popular}: {_join_ids(answer.items)}"


def _join_ids(ids: list[str], separator: str = " ") -> str:
    """Join ids so that they can be split again: one with a space, a quote or a control character is a JSON string."""

    def is_plain(text: str) -> bool:
        return text.isprintable() and not any(char in text for char in " \"'\\")

    if is_plain("".join(ids)):
        return separator.join(ids)
    return separator.join(id_ if is_plain(id_) else json.dumps(id_, ensure_ascii=not id_.isprintable()) for id_ in ids)
