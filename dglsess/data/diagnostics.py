"""The warnings that a dataset's contents give reason for. Each names the flag that fixes its cause."""

from collections.abc import Iterator, Mapping

import numpy as np

from dglsess.data.health import Health
from dglsess.data.options import Reading

MIN_EXPECTED_COUNT = 30  # events of a behavior, to judge their absence or their items
MAX_OUTAGE_RATE = 0.1  # of a behavior's usual rate
MIN_ITEM_OVERLAP = 0.2
MAX_REPEAT_FRACTION = 0.9
MAX_MISSING_FRACTION = 0.2  # of the rows, for one drop reason
# drop reason -> what to do about many such rows
MISSING_VALUE_ADVICE = {
    "no item": (
        "If another column names their items, give it as --item. If a value such as NULL is an id, give --keep-id."
    ),
    "no session": "To cut sessions from users instead, give --user.",
    "no user": "If another column has their sessions or devices, give it as --session or --user.",
    "no time": "If another column has their times, give it as --time.",
    "no behavior": "To take every event for a view, give --behavior none.",
    "ragged row": "Quote the cells that hold the separator, or check --header.",
}


def diagnose_dropped_rows(dropped: Mapping[str, int], row_count: int) -> Iterator[str]:
    """Yield a warning for each required value that many rows lack."""
    for reason, advice in MISSING_VALUE_ADVICE.items():
        if (fraction := dropped.get(reason, 0) / row_count) > MAX_MISSING_FRACTION:
            yield f"{fraction:.0%} of the rows were dropped as {reason!r}. {advice}"


def diagnose_health(
    health: Health, event_counts: Mapping[str, int], target: str, chain: str, reading: Reading
) -> Iterator[str]:
    """Yield warnings about outages of tracking, ids that differ between behaviors, and trivial labels."""
    for behavior, overlap in health.item_overlap.items():
        if overlap < MIN_ITEM_OVERLAP and event_counts[behavior] >= MIN_EXPECTED_COUNT:
            yield (
                f"Only {overlap:.0%} of the {behavior} events name an item that has a {chain} event, so the ids in "
                f"{reading.item!r} may differ between behaviors. Choose another --item, or give --ignore {behavior}."
            )
        yield from _diagnose_outages(health.events_by_week, behavior, chain)
    if target == chain and (health.repeat_label_fraction or 0) > MAX_REPEAT_FRACTION:
        yield (
            f"{health.repeat_label_fraction:.0%} of the labels repeat an item of their prefix, so scores will be "
            "high for any model. If rows were exported twice, give --duplicates drop; otherwise check --item."
        )


def _diagnose_outages(events_by_week: Mapping[str, Mapping[str, int]], behavior: str, chain: str) -> Iterator[str]:
    """Yield a warning for each stretch of weeks in which `behavior` is far rarer than usual, relative to `chain`."""
    weeks = list(events_by_week)
    counts, chain_counts = (np.array([week[name] for week in events_by_week.values()]) for name in (behavior, chain))
    if len(weeks) < 2 or not counts.any():
        return
    rates = counts / chain_counts.clip(min=1)
    usual_rate = np.quantile(rates, 0.5, weights=np.minimum(counts, chain_counts) + 1e-9, method="inverted_cdf")
    expected = usual_rate * chain_counts
    is_low = counts <= MAX_OUTAGE_RATE * expected
    bounds = np.flatnonzero(np.diff(is_low, prepend=False, append=False)).reshape(-1, 2).tolist()
    stretches = [(first, stop) for first, stop in bounds if expected[first:stop].sum() >= MIN_EXPECTED_COUNT]
    if not stretches:
        return
    outages = [index for first, stop in stretches for index in range(first, stop)]
    if outages[-1] + 1 < len(weeks):
        advice = f"--since {weeks[outages[-1] + 1]}"
    else:
        advice = f"--until {np.datetime64(weeks[stretches[-1][0]]) - 1}"
    listing = ", ".join(weeks[index] for index in outages[:6]) + ", ..." * (len(outages) > 6)
    yield (
        f"There are almost no {behavior} events in the week{'s' * (len(outages) > 1)} of {listing}: "
        f"{counts[outages].sum():,}, where about {expected[outages].sum():,.0f} are expected. "
        f"If tracking was broken, give {advice}."
    )
