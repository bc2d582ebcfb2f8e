"""The count tables, against plain loops."""

from collections import Counter

import numpy as np
import pytest
from helpers import SCHEMA, make_sessions, prefix_lists
from hypothesis import given

from dglsess.counts import cooccurrence, sequences
from dglsess.counts.cooccurrence import ContextCounts, CooccurrenceCounts
from dglsess.counts.neighbors import NeighborTable
from dglsess.counts.popularity import ItemFrequencies
from dglsess.counts.sequences import SequenceCounts
from dglsess.data.ragged import pack_pairs


def update_table(table, *parts):
    for lists in parts:
        table.update_counts(make_sessions(lists), 8)
    return table


def count_pairs(lists, by_distance, backward, half_life):
    events, counts, before = sum(map(len, lists)), np.zeros((9, 9)), 0
    for session in lists:
        for i, (item, _) in enumerate(session):
            recency = 0.5 ** ((1 - (before + i) / max(events - 1, 1)) / half_life)
            for (later, _), weight in zip(session[i + 1 :], by_distance, strict=False):
                counts[item, later] += recency * weight
                counts[later, item] += recency * weight * backward
        before += len(session)
    return counts


@given(prefix_lists, prefix_lists)
def test_sequence_counts_agree_with_plain_loops(monkeypatch, older, newer):
    monkeypatch.setattr(sequences, "ROW_CHUNK_SIZE", 4)
    counted, lists = update_table(SequenceCounts(), older, newer), older + newer
    decaying, flat = [1, 1 / 2, 1 / 3, 1 / 4, 1 / 5], [1] * 16
    for table, counts in [
        (counted.short_term, count_pairs(lists, decaying, 0.5, 1 / 50)),
        (counted.long_term, count_pairs(lists, decaying, 0.5, 1 / 8)),
        (counted.same_session, count_pairs(lists, flat, 1, 1 / 10)),
    ]:
        np.testing.assert_allclose(table.toarray(), counts / (counts.sum(1, keepdims=True) + 1), rtol=1e-4)
    counts = count_pairs(lists, flat, 1, np.inf)
    step = counts / np.sqrt(np.outer(counts.sum(1) + 1, counts.sum(1) + 1))
    np.testing.assert_allclose(counted.two_steps.toarray(), step @ step, rtol=1e-4)

    trigrams = Counter(tuple(item for item, _ in s[i : i + 3]) for s in lists for i in range(len(s) - 2))
    after = counted.lookup_counts(pack_pairs(*np.divmod(np.arange(81), 9))).toarray().reshape(9, 9, 9)
    assert {tuple(trigram): after[tuple(trigram)] for trigram in np.argwhere(after)} == trigrams


def test_sequence_counts_drop_their_oldest_sessions(monkeypatch):
    monkeypatch.setattr(sequences, "MAX_EVENTS", 5)
    counted = update_table(SequenceCounts(), [[(0, 0), (1, 0)], [(2, 0), (3, 0)]], [[(4, 0), (5, 0)]])
    assert counted.item.tolist() == [2, 3, 4, 5]
    assert counted.same_session.sum(1).nonzero()[0].tolist() == [2, 3, 4, 5]


@given(prefix_lists, prefix_lists)
def test_cooccurrence_counts_agree_with_plain_loops(monkeypatch, older, newer):
    monkeypatch.setattr(cooccurrence, "EVENT_CHUNK_SIZE", 7)
    expected = np.zeros((9, 8, 4))
    for session in older + newer:
        repeat_counts = Counter(item for item, _ in session)
        for position, (first, _) in enumerate(session):
            for distance, (second, behavior) in enumerate(session[position + 1 :], 1):
                together = 1 / repeat_counts[first] / repeat_counts[second]
                expected[first, second] += [1 / distance**2, 0, together, (behavior == 0) / distance]
                expected[second, first] += [0, 1 / distance**2, together, 0]
    entries = update_table(CooccurrenceCounts(SCHEMA, 8), older, newer).lookup_counts(np.arange(9))
    actual = np.zeros_like(expected)
    actual[entries.source, entries.item] = entries.counts
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_context_counts_are_fractions_of_each_values_events():
    sessions, table = make_sessions([[(item, 0)] for item in (1, 1, 2, 3)]), ContextCounts(SCHEMA, 8)
    sessions.context[:, 1] = [1, 1, 1, 0]
    table.update_counts(sessions, 8)
    entries = table.lookup_counts(np.array([[0, 2], [0, 1], [0, 0]]))
    assert (entries.source.tolist(), entries.item.tolist()) == ([1, 1], [1, 2])
    assert entries.counts[:, 0] == pytest.approx([2 / 3, 1 / 3])


def test_current_popularity_follows_the_latest_events():
    table = update_table(ItemFrequencies(), [[(1, 0)] * 900], [[(2, 0)] * 100])
    assert table.lookup_counts(np.array([1, 2, 99]))[0].tolist() == [900, 100, 0]
    assert table.estimate_current_shares().argmax() == table.trending[0] == 2


def test_recurring_item_displaces_larger_old_counts():
    table = NeighborTable(1, size=3)
    table.add_counts(np.zeros(50, int), np.arange(50), np.full((50, 1), 10), 1)
    for _ in range(2):
        assert 99 not in table.lookup_rows(np.array([0])).item
        table.add_counts(np.array([0]), np.array([99]), np.array([[9]]), 1)
    entries = table.lookup_rows(np.array([0]))
    assert (entries.item[0], entries.counts[:, 0].tolist()) == (99, [18, 10, 10])


def test_recurring_item_survives_updates_that_lack_it():
    table = NeighborTable(1, size=4)
    table.add_counts(np.zeros(50, int), np.arange(50), np.full((50, 1), 10), 1)
    for first in (100, 110):
        table.add_counts(np.array([0]), np.array([99]), np.array([[9]]), 1)
        table.add_counts(np.zeros(10, int), first + np.arange(10), np.ones((10, 1)), 1)
    assert table.lookup_rows(np.array([0])).item[0] == 99
