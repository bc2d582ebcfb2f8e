"""Naming a log's behaviors, and validating the column that holds them."""

from collections import Counter
from collections.abc import Mapping

from dglsess.data.behaviors import is_recognized_behavior
from dglsess.data.ids import parse_id
from dglsess.data.options import MAX_BEHAVIORS, Reading, normalize_name
from dglsess.errors import DglsessError
from dglsess.ingestion.database import Database
from dglsess.ingestion.tables import EventTable, ReadMode

MIN_REPEATED_ITEM_COUNT = 10  # of evidence that a column is constant for each item


def count_spellings(database: Database, events: EventTable, limit: int) -> dict[str | None, int]:
    """Return the event counts of the `limit` most frequent spellings in the behavior column."""
    query = f"SELECT behavior, count(*) AS event_count FROM {events} GROUP BY ALL ORDER BY 2 DESC, 1 LIMIT {limit}"
    return dict(database.execute(query).fetchall())


def is_item_attribute(database: Database, events: EventTable, spellings: Mapping[str | None, int]) -> bool:
    """Return whether the behavior column describes the item, as a product category called `type` does."""
    names = [normalize_name(spelling) for spelling in spellings if spelling]
    if len(names) < 2 or (
        is_recognized_behavior(names[0]) and sum(map(is_recognized_behavior, names)) > len(names) / 2
    ):
        return False
    repeated_count, mixed_count = database.fetch_row(
        f"""SELECT count(*), count_if(is_mixed) FROM (SELECT min(behavior) <> max(behavior) AS is_mixed
        FROM {events} GROUP BY item HAVING count(behavior) > 1)"""
    )
    # Two events of an item would differ this often if the column were independent of the item.
    total = sum(spellings.values())
    expected_count = repeated_count * (1 - sum((count / total) ** 2 for count in spellings.values()))
    return repeated_count >= MIN_REPEATED_ITEM_COUNT and expected_count >= 5 and mixed_count <= 0.05 * expected_count


def name_behaviors(
    database: Database,
    events: EventTable,
    spellings: Mapping[str | None, int],
    reading: Reading,
    mode: ReadMode,
) -> tuple[dict[str | None, str], Counter[str]]:
    """Drop the ignored behaviors. Return each remaining spelling's name, and each name's event count.

    For training, events without a behavior are dropped. For inference, their spelling is absent from the result.
    """
    missing = [spelling for spelling in spellings if parse_id(spelling) is None]
    present = [spelling for spelling in spellings if spelling and spelling not in missing]
    names: dict[str | None, str] = {each: name for each in present if (name := reading.normalize_behavior(each))}
    distinct = sorted(set(names.values()))
    if (len(distinct) > MAX_BEHAVIORS and mode is ReadMode.TRAINING) or len(spellings) >= get_spelling_limit(reading):
        raise DglsessError(
            f"Column {reading.behavior!r} holds more than {MAX_BEHAVIORS} behaviors, the limit "
            f"({', '.join(distinct[:5])}, ...). "
            "Merge some with --rename, leave some out with --ignore, or give --behavior none."
        )
    if mode is ReadMode.TRAINING:
        reading.validate_behavior_names([*present, *distinct])
        if missing:
            database.drop_rows(
                "no behavior", events, "behavior IS NULL OR list_contains($1::VARCHAR[], behavior)", missing
            )
    if ignored := [spelling for spelling in present if spelling not in names]:
        database.drop_rows("ignored behavior", events, "list_contains($1, behavior)", ignored)
    return names, sum((Counter({name: spellings[spelling]}) for spelling, name in names.items()), Counter())


def get_spelling_limit(reading: Reading) -> int:
    """Return the number of distinct spellings at which a column cannot be one of behaviors."""
    return 10 * MAX_BEHAVIORS + len(reading.rename) + len(reading.ignore)
