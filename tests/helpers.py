"""Small logs and prefixes that the tests make for themselves."""

import csv
import io
import itertools

import numpy as np
from hypothesis import strategies as st

from dglsess.data.prefixes import Prefixes
from dglsess.data.ragged import compute_offsets
from dglsess.data.schema import Schema
from dglsess.data.sessions import Sessions

START = 1_700_000_000
HEADER = ["session_id", "item_id", "behavior", "timestamp"]
SCHEMA = Schema(["view", "cart", "buy"], "view", "view", True, calendar=["weekday"], columns={"device": ["a", "b"]})

# A prefix is a list of (item, behavior). Few items make for repeats and shared items.
prefix_lists = st.lists(
    st.lists(st.tuples(st.integers(0, 7), st.sampled_from([0, 0, 0, 1, 2])), min_size=1, max_size=8),
    min_size=1,
    max_size=6,
)


def plain_rows(sessions=30):
    """Sessions of four events, an hour apart."""
    return [
        [f"s{s}", str(100 + (s * 3 + e * e) % 17), "cart" if (s + e) % 5 == 4 else "view", START + 3600 * s + 60 * e]
        for s in range(sessions)
        for e in range(4)
    ]


def as_text(rows, header=HEADER, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([header, *rows] if header else rows)
    return text.getvalue()


def sessions_text(sessions):
    """A log without times or behaviors, from lists of items."""
    return as_text([[f"s{i}", item] for i, items in enumerate(sessions) for item in items], ["session", "item"])


def decoded(dataset, split=None):
    """The dataset's sessions as lists of (item, behavior)."""
    sessions = dataset.sessions.select_range(*dataset.get_period(split)) if split else dataset.sessions
    events = [
        (dataset.items[i], dataset.schema.behaviors[b]) for i, b in zip(sessions.item, sessions.behavior, strict=True)
    ]
    return [events[a:b] for a, b in zip(sessions.offsets, sessions.offsets[1:], strict=False)]


def items_of(dataset, split=None):
    return [[item for item, _ in session] for session in decoded(dataset, split)]


def make_sessions(lists, seed=0):
    """Sessions under SCHEMA from lists of (item, behavior), with random times and context."""
    rng, events = np.random.default_rng(seed), np.array([event for events in lists for event in events])
    time = START + rng.integers(1, 200, len(events)).cumsum().astype(float)
    context = np.column_stack([rng.integers(0, 8, len(events)), rng.integers(0, 4, len(events))]).astype(np.int16)
    offsets = compute_offsets(np.array([len(events) for events in lists]))
    return Sessions(offsets, events[:, 0].astype(np.int32), events[:, 1].astype(np.uint8), time, context)


def make_prefixes(lists, item_count=8):
    return Prefixes.of(make_sessions(lists), item_count)


def build_reference_edges(events, crossing=True):
    """Section 3.2.3 in plain loops: behavior read (or 'others') -> its set of item pairs. Behavior 0 is τ."""
    edges = {}
    views = [item for item, behavior in events if behavior == 0]
    edges[0] = set(itertools.pairwise(views))
    if not crossing:
        others = [item for item, behavior in events if behavior != 0]
        return edges | {"others": set(itertools.pairwise(others))}
    since = []
    for item, behavior in events:
        if behavior == 0:
            since.append(item)
        else:
            edges.setdefault(behavior, set()).update((viewed, item) for viewed in since)
            since = []
    return edges
