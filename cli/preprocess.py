from datetime import UTC, datetime
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import dglsess

from .arguments import PATH, parse_pairs
from .latest import record_latest
from .output import json_option, print_json, print_table, print_text, show_progress

if TYPE_CHECKING:
    from dglsess import Dataset

MAX_WEEK_ROWS, MAX_BEHAVIOR_COLUMNS = 16, 6  # --json has them all


@click.command("preprocess")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("-o", "--output", type=PATH, metavar="DATASET", help="By default a fresh name under datasets/.")
@click.option("--overwrite", is_flag=True, help="Replace the dataset at -o.")
@click.option(
    "--format",
    metavar="NAME",
    help="srgnn, yoochoose, diginetica, retailrocket, otto, rees46, taobao, recbole, ga4, snowplow, personalize "
    "or table. Recognized by default.",
)
@click.option("--session", metavar="COL", help="The session column.")
@click.option(
    "--user",
    metavar="COL",
    help="The user column. Alone it cuts sessions by inactivity; with --session it separates equal ids.",
)
@click.option("--gap", metavar="TIME", help="The inactivity that ends a session.  [default: 30m]")
@click.option("--item", metavar="COL", help="The item column.")
@click.option("--time", metavar="COL", help="The time column, or none.")
@click.option("--date", metavar="COL", help="The date column, where --time holds only the time of day.")
@click.option("--behavior", metavar="COL", help="The behavior column, or none.")
@click.option("--context", metavar="COL", multiple=True, help="A column of context, such as the device.")
@click.option("--items", metavar="TABLE", help="An item table: attributes, text and availability.")
@click.option("--attribute", metavar="COL", multiple=True, help="A log column that describes the item.")
@click.option(
    "--attribute-type",
    metavar="COL=TYPE",
    multiple=True,
    callback=parse_pairs,
    help="category, list, number, text, id or ignore. Inferred by default.",
)
@click.option(
    "--rename",
    metavar="OLD=NEW",
    multiple=True,
    callback=parse_pairs,
    help="Rename a behavior, or merge it into another.",
)
@click.option("--ignore", metavar="BEHAVIOR", multiple=True, help="Leave out a behavior's events.")
@click.option("--target", metavar="BEHAVIOR", help="The behavior to predict.  [default: views]")
@click.option("--chain", metavar="BEHAVIOR", help="The behavior that chains the graph.  [default: views]")
@click.option("--timezone", metavar="ZONE", help="For weekday and hour, and for times without a zone.  [default: UTC]")
@click.option(
    "--time-format", metavar="FORMAT", help="A strptime format, or the unit of numbers: s, ms, us, ns or days."
)
@click.option("--encoding", metavar="NAME", help="Of text files.  [default: utf-8]")
@click.option("--header", metavar="A,B,...", help="Column names for a file without a header.")
@click.option("--keep-id", metavar="ID", multiple=True, help="A placeholder, such as NULL or NA, that is a real id.")
@click.option("--baskets", is_flag=True, help="Rows that share a session and a time are an unordered set.")
@click.option("--ties", type=click.Choice(["file", "reversed"]), help="The order of rows that share a time.")
@click.option(
    "--duplicates", type=click.Choice(["keep", "drop"]), help="Identical rows. By default, shown copies are dropped."
)
@click.option("--since", metavar="DATE", help="Drop the events before this day or time.")
@click.option("--until", metavar="DATE", help="Drop the events after this day or time.")
@click.option("--protocol", type=click.Choice(["default", "paper"]), help="paper: the papers' filters and split.")
@click.option("--fraction", metavar="SHARE", help="Keep the newest share of the training samples, such as 1/64.")
@click.option("--min-item-count", type=click.IntRange(1), metavar="N", help="Drop rarer items from training.")
@click.option(
    "--max-session-events",
    type=click.IntRange(2),
    metavar="N",
    help="Drop longer sessions as crawlers.  [default: 5000]",
)
@click.option("--test-days", type=float, metavar="N", help="Test on the last N days, not the newest 10% of sessions.")
@click.option("--test", metavar="FILE", help="Test on this log.")
@click.option(
    "--memory-limit", default="4GB", show_default=True, metavar="SIZE", help="Beyond it, work spills to disk."
)
@json_option
def command(inputs: tuple[str, ...], output: Path | None, header: str | None, as_json: bool, **options: Any) -> None:
    """Turn an event log into a dataset.

    INPUT is CSV, TSV, Parquet or JSON Lines, compressed or not: a file, several, a directory or a glob.
    Usual column names are recognized; flags name the others.
    """
    with show_progress() as progress:
        names = [name.strip() for name in header.split(",")] if header else None
        dataset = dglsess.preprocess(list(inputs), output, header=names, progress=progress, **options)
    record_latest("dataset", dataset.path)
    if as_json:
        print_json(dataset.describe())
    else:
        show(dataset)


def show(dataset: Dataset, is_new: bool = True) -> None:
    summary, schema, reading = dataset.summary, dataset.schema, dataset.reading
    sources = summary.sources[0] if len(summary.sources) == 1 else f"{len(summary.sources)} files"
    print_text(f"Read {summary.rows:,} rows from {sources} (format: {summary.format})", "bold")
    roles = {
        "session": f"{reading.session}{f', within {reading.user}' if reading.user else ''}"
        if reading.session
        else f"cut from {reading.user} after {reading.gap_seconds / 60:g} minutes of inactivity",
        "item": reading.item,
        "time": f"{' and '.join(filter(None, [reading.date, reading.time]))} ({schema.timezone})"
        if schema.timed
        else "none: the order of rows stands for it",
        "behavior": f"{reading.behavior or 'none'}: " + ", ".join(f"{b} {n:,}" for b, n in summary.behaviors.items()),
        "labels": f"{schema.target} events"
        + (f"; {schema.chain} events chain the graph" if schema.chain != schema.target else ""),
        "context": ", ".join(
            schema.calendar
            + [
                f"{name} ({len(values):,} values; {summary.pooled[name]:,} events with rarer ones pooled)"
                for name, values in schema.columns.items()
            ]
        )
        or "none",
    }
    for role, meaning in roles.items():
        print_text(f"  {role:<9}{meaning}")

    periods = []
    for split in dataset.ends:
        sessions = dataset.sessions.select_range(*dataset.get_period(split))
        start = (
            f"{datetime.fromtimestamp(sessions.time[0], UTC):%Y-%m-%d %H:%M} UTC"
            if schema.timed and len(sessions)
            else "-"
        )
        periods.append(
            [
                split,
                start,
                len(sessions),
                len(sessions.item),
                len(dataset.samples(split)),
                dataset.count_items_before(dataset.ends[split]),
            ]
        )
    print_table(["Period", "From", "Sessions", "Events", "Samples", "Items so far"], periods, text_columns=2)
    show_health(dataset)
    if dataset.catalog:
        show_catalog(dataset.catalog.describe(dataset.items))
    if summary.dropped:
        print_table(["Dropped", "Rows"], summary.dropped.items())
    for path in summary.skipped_files:
        print_text(f"Skipped {path}")
    for warning in dataset.warnings:
        print_text(f"Warning: {warning}", "yellow")
    print_text(f"Kept {summary.events:,} of {summary.rows:,} rows{f'. Wrote {dataset.path}' * is_new}", "bold")


def show_catalog(catalog: dict[str, Any]) -> None:
    rows = []
    for name, attribute in catalog["attributes"].items():
        use = "availability" if name in catalog["availability_columns"] else "filters only"
        use = "feature" if attribute["is_feature"] else use
        rows.append(
            [name, attribute["type"], attribute["source"], use, attribute["items"], attribute["distinct_values"]]
        )
    if rows:
        print_table(["Attribute", "Type", "From", "Use", "Items", "Values"], rows, text_columns=4)
    if catalog["table_items"]:
        covered_count, log_count = catalog["covered_items"], catalog["log_items"]
        print_text(
            f"The item table covers {covered_count:,} of the log's {log_count:,} items "
            f"({covered_count / log_count:.1%}) by its column {catalog['id_column']}. "
            f"Only in the table: {catalog['table_only_items']:,}. Unavailable: {catalog['unavailable_items']:,}."
        )


def show_health(dataset: Dataset) -> None:
    health, schema = dataset.health, dataset.schema
    weeks = list(health.events_by_week.items())
    weeks_per_row = -(-len(weeks) // MAX_WEEK_ROWS) or 1
    behaviors = sorted(schema.behaviors, key=lambda name: -dataset.summary.behaviors[name])[:MAX_BEHAVIOR_COLUMNS]
    rows = [
        [group[0][0], *(sum(counts[name] for _, counts in group) for name in behaviors)]
        for group in batched(weeks, weeks_per_row, strict=False)
    ]
    if len(rows) > 1:
        print_table(["Week of" if weeks_per_row == 1 else f"{weeks_per_row} weeks from", *behaviors], rows)
    if health.repeat_label_fraction is not None:
        print_text(
            f"Test labels: {health.repeat_label_fraction:.1%} repeat an item of their prefix, and "
            f"{health.unseen_label_fraction:.1%} never occur before the test period."
        )
    if health.item_overlap:
        overlaps = ", ".join(f"{name} {fraction:.0%}" for name, fraction in health.item_overlap.items())
        print_text(f"Events whose item also has a {schema.chain} event: {overlaps}.")
