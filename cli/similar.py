from pathlib import Path
from typing import Any

import click

from .arguments import PATH, list_options
from .output import device_option, json_option, print_json, print_text
from .recommend import get_titles, load_recommender, normalize_options, show


@click.command("similar")
@click.argument("run", type=PATH)
@click.argument("item")
@list_options
@device_option
@json_option
def command(run: Path, item: str, table: str | None, device: str, as_json: bool, **options: Any) -> None:
    """List the items most similar to ITEM, which may be one that only the item table lists."""
    recommender = load_recommender(run, device, table)
    answer = recommender.similar(item, **normalize_options(options, recommender.catalog))
    if as_json:
        print_json(answer.describe())
        return
    if (titles := get_titles(recommender.catalog, [item])) and titles[0]:
        print_text(f"Similar to {item}: {titles[0]}")
    show(answer, recommender.catalog)
