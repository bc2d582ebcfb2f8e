"""A dataset's health summary: figures that show broken tracking before a model is trained on it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from dglsess.data.ragged import pack_pairs
from dglsess.data.schema import Schema
from dglsess.data.sessions import Samples, Sessions
from dglsess.data.times import format_date

EVENT_CHUNK_SIZE = 500_000
MAX_SAMPLE_COUNT = 500_000  # of the test period's samples that the label fractions are measured on


@dataclass(frozen=True)
class Health:
    """The label fractions are those of the test period, and None if it has no samples."""

    events_by_week: dict[str, dict[str, int]]  # the date of a Monday -> behavior -> event count; no empty weeks
    repeat_label_fraction: float | None  # the label is an item of its prefix
    unseen_label_fraction: float | None  # the label occurs in neither the training nor the validation period
    item_overlap: dict[str, float]  # behavior -> the fraction of its events whose item has a chain event


def compute_health(
    sessions: Sessions, test_samples: Samples, schema: Schema, item_count: int, seen_count: int
) -> Health:
    """Summarize a dataset of `item_count` items, of which the first `seen_count` occur before the test period."""
    behavior_count, mondays = len(schema.behaviors), _list_mondays(sessions, schema)
    week_starts = [datetime.combine(monday, time(), ZoneInfo(schema.timezone)).timestamp() for monday in mondays]

    def count_chunk(start: int) -> tuple[np.ndarray, np.ndarray]:
        chunk = slice(start, start + EVENT_CHUNK_SIZE)
        behavior, times = sessions.behavior[chunk].astype(np.int64), sessions.time[chunk]
        week = np.searchsorted(week_starts[1:], times, side="right") if mondays else 0
        return (
            np.bincount(week * behavior_count + behavior, minlength=by_week.size),
            np.bincount(behavior * item_count + sessions.item[chunk], minlength=by_item.size),
        )

    by_week = np.zeros((max(len(mondays), 1), behavior_count), dtype=np.int64)
    by_item = np.zeros((behavior_count, item_count), dtype=np.int64)
    with ThreadPoolExecutor(2) as pool:
        for week_counts, item_counts in pool.map(
            count_chunk, range(0, len(sessions.item), EVENT_CHUNK_SIZE), buffersize=2
        ):
            by_week += week_counts.reshape(by_week.shape)
            by_item += item_counts.reshape(by_item.shape)

    overlap = by_item[:, by_item[schema.chain_code] > 0].sum(1) / by_item.sum(1).clip(min=1)
    samples = test_samples[:MAX_SAMPLE_COUNT]
    return Health(
        {
            monday.isoformat(): dict(zip(schema.behaviors, counts, strict=True))
            for monday, counts in zip(mondays, by_week.tolist(), strict=False)
            if any(counts)
        },
        float(find_repeat_labels(sessions, samples).mean()) if len(samples) else None,
        float((samples.label >= seen_count).mean()) if len(samples) else None,
        {name: value for name, value in zip(schema.behaviors, overlap.tolist(), strict=True) if name != schema.chain},
    )


def find_repeat_labels(sessions: Sessions, samples: Samples) -> np.ndarray:
    """Return whether each sample's label [samples] is an item of its prefix."""
    first = int(samples.session[0])
    period = sessions.select_range(first, int(samples.session[-1]) + 1)
    keys, first_event = np.unique(pack_pairs(period.owner, period.item), return_index=True)
    session = samples.session - first
    return first_event[keys.searchsorted(pack_pairs(session, samples.label))] < period.offsets[session] + samples.length


def _list_mondays(sessions: Sessions, schema: Schema) -> list[date]:
    if not schema.timed:
        return []
    first, last = (
        date.fromisoformat(format_date(end, schema.timezone)) for end in (sessions.time.min(), sessions.time.max())
    )
    first -= timedelta(days=first.weekday())
    return [first + timedelta(weeks=week) for week in range((last - first).days // 7 + 1)]
