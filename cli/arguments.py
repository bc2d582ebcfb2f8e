"""Argument forms that several commands share."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

PATH = click.Path(path_type=Path)


def parse_pairs(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> dict[str, str]:
    """The callback of a repeatable KEY=VALUE option. One value may hold several pairs, separated by commas."""
    values = [pair for value in values for pair in split_pairs(value)]
    for value in values:
        if "=" not in value:
            raise click.BadParameter(f"{value!r} is not of the form {parameter.metavar}.")
    return {key.strip(): value for key, _, value in (value.partition("=") for value in values)}


def parse_json(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    """The callback of an option whose value is JSON."""
    if text is None:
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"{text[:200]!r} is not valid JSON: {error}.") from error


def parse_boosts(context: click.Context, parameter: click.Parameter, texts: Sequence[str]) -> list[Any] | None:
    """The callback of a repeatable option whose value is a JSON object or an array of them."""
    values = [parse_json(context, parameter, text) for text in texts]
    return [boost for value in values for boost in (value if isinstance(value, list) else [value])] or None


def parse_limits(context: click.Context, parameter: click.Parameter, texts: Sequence[str]) -> dict[str, Any] | None:
    """The callback of a repeatable option whose value is NAME=N pairs or a JSON object."""
    limits: dict[str, Any] = {}
    for text in texts:
        if text.lstrip().startswith("{"):
            limits |= parse_json(context, parameter, text)
        else:
            pairs = parse_pairs(context, parameter, [text])
            limits |= {name: click.INT(value, parameter, context) for name, value in pairs.items()}
    return limits or None


def list_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add the options that `recommend` and `similar` share."""
    options = [
        click.option("-k", type=int, default=20, show_default=True, metavar="N", help="How many items."),
        click.option("--items", "table", metavar="TABLE", help="Use this item table instead of the run's own."),
        click.option("--exclude", metavar="ITEM", multiple=True, help="Leave out this item."),
        click.option("--candidate", "candidates", metavar="ITEM", multiple=True, help="Choose only among these items."),
        click.option(
            "--filter",
            metavar="JSON",
            callback=parse_json,
            help="""Such as '{"brand": "asus", "price": {"lt": 300}}'.""",
        ),
        click.option(
            "--max-per-attribute",
            metavar="ATTRIBUTE=N",
            multiple=True,
            callback=parse_limits,
            help="At most N items with the same value.",
        ),
        click.option(
            "--fields",
            "--field",
            "fields",
            metavar="ATTRIBUTE,...",
            multiple=True,
            help="Add these attributes of each item.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def split_pairs(text: str) -> list[str]:
    """Split `1=view,2=cart` into its pairs. Any other comma is part of a key or a value."""
    parts = text.split(",")
    return parts if all("=" in part for part in parts) else [text]


def parse_events(
    texts: Sequence[str], is_whole_id: Callable[[str], bool] = lambda text: False
) -> list[tuple[str, str]]:
    """ITEM[:BEHAVIOR] as (item, behavior). `is_whole_id` tells where a colon belongs to the id."""
    return [(text, "") if ":" not in text or is_whole_id(text) else text.rpartition(":")[::2] for text in texts]
