"""Keys that identify sessions by content, and the matching of a dataset's sessions against stored keys.

With precise times, each event is matched by its item and second. That survives a session's split at a period
boundary and the removal of rare items. With dates alone or no times, short sessions recur by chance, so a session is
matched by its items together with those of the adjacent sessions.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from dglsess.data.ragged import concat_ranges, pack_pairs
from dglsess.data.sessions import Sessions

SESSION_CHUNK_SIZE = 100_000
ITEM_BITS = 28  # an event key is its second, then its item
HOUR_BITS, LENGTH_BITS = 22, 4  # a session key is the hash of its items, then its length, then its hour
MAX_SHIFT_HOURS = 23  # between two time zones; a log that is shifted by whole days is a new one
ZONE_SHIFTS = 900 * np.arange(-4 * MAX_SHIFT_HOURS, 4 * MAX_SHIFT_HOURS + 1)  # in seconds
SHIFT_SAMPLE_SIZE, MIN_SHIFT_VOTES = 1000, 8  # sessions
SHIFT_EVENT_COUNT = 8  # of each sampled session
MIN_MATCH_FRACTION = 0.75  # the fraction of a session's events
MAX_WINDOW_SIZE = 8  # adjacent sessions that are hashed together
MAX_WINDOW_COLLISION_RATE = 1e-4
MAX_GAP_SIZE = 32  # sessions between two matched windows that count as matched


def has_precise_times(sessions: Sessions) -> bool:
    """Return whether the times tell events apart: most sessions end later than they start."""
    is_extended = sessions.time[sessions.offsets[1:] - 1] > sessions.time[sessions.offsets[:-1]]
    return bool(2 * is_extended.sum() > len(sessions))


def compute_event_keys(sessions: Sessions) -> np.ndarray:
    """Return an int64 key for each event of `sessions`. Keys sort by time."""
    return (np.floor(np.nan_to_num(sessions.time)).astype(np.int64) << ITEM_BITS) + sessions.item


def compute_session_keys(sessions: Sessions) -> np.ndarray:
    """Return a uint64 key for each of `sessions`, from its items and the hour of its start."""
    hour = (np.nan_to_num(sessions.time[sessions.offsets[:-1]]) // 3600 + MAX_SHIFT_HOURS).clip(MAX_SHIFT_HOURS)
    length = np.minimum(sessions.lengths, 2**LENGTH_BITS - 1).astype(np.uint64)
    content = _map_chunks(_hash_items, sessions) >> (HOUR_BITS + LENGTH_BITS) << LENGTH_BITS | length
    return content << HOUR_BITS | hour.clip(max=2**HOUR_BITS - 1 - MAX_SHIFT_HOURS).astype(np.uint64)


class EventMatcher:
    """Matches sessions by the item and second of their events.

    Args:
        stored: Sorted keys from `compute_event_keys`. There must be at least one.
    """

    def __init__(self, stored: np.ndarray) -> None:
        self.stored, item, second = stored, stored & (2**ITEM_BITS - 1), stored >> ITEM_BITS
        self.first_second, self.last_second = int(second[0]), int(second[-1])
        self.first_item_seconds = np.full(item.max() + 2, self.last_second + 1)  # the last is for unknown items
        np.minimum.at(self.first_item_seconds, item, second)

    def match_sessions(self, sessions: Sessions, shifts: Sequence[int]) -> np.ndarray:
        """Return whether each of `sessions` is stored, with any of `shifts` added to its times in seconds."""
        return _map_chunks(lambda chunk: np.any([self._match_shifted(chunk, shift) for shift in shifts], 0), sessions)

    def find_zone_shifts(self, sessions: Sessions, is_other_zone: bool) -> list[int]:
        """Return the `shifts` for `match_sessions`: 0, and any under which many of `sessions` match.

        Summer time makes two. Unless `is_other_zone` says that --timezone differs, only sessions with unique items
        count, because a periodic log matches itself under a shift.
        """
        start, margin = sessions.time[sessions.offsets[:-1]], MAX_SHIFT_HOURS * 3600
        is_in_range = (start >= self.first_second - margin) & (start <= self.last_second + margin)
        index = np.flatnonzero(is_in_range & (sessions.lengths > 1))
        index = index[:: max(math.ceil(len(index) / SHIFT_SAMPLE_SIZE), 1)]
        if len(index) and not is_other_zone:
            hashes = _hash_items(sessions.gather_windows(index, sessions.lengths[index], len(sessions.item)))
            _, first, counts = np.unique(hashes, return_index=True, return_counts=True)
            index = np.sort(index[first[counts == 1]])
        if not len(index):
            return [0]
        sample = sessions.gather_windows(index, sessions.lengths[index], SHIFT_EVENT_COUNT)
        votes = np.array([self._match_shifted(sample, shift).sum() for shift in ZONE_SHIFTS.tolist()])
        min_votes = min(MIN_SHIFT_VOTES, len(index) / 2) if is_other_zone else MIN_SHIFT_VOTES
        return sorted({0, *ZONE_SHIFTS[votes >= max(min_votes, votes.max() / 10, 3 * np.median(votes))].tolist()})

    def _match_shifted(self, sessions: Sessions, shift: int) -> np.ndarray:
        keys, starts = compute_event_keys(sessions) + (shift << ITEM_BITS), sessions.offsets[:-1]
        second, is_matched = keys >> ITEM_BITS, np.zeros(len(keys), dtype=bool)
        pending = np.flatnonzero((second >= self.first_second - 1) & (second <= self.last_second + 1))
        for rounding in (0, 1, -1):  # an export in whole seconds may round up or down
            is_matched[pending] = _is_in_sorted(keys[pending] + (rounding << ITEM_BITS), self.stored)
            pending = pending[~is_matched[pending]]
        # Before an item's first stored event, --min-item-count may have removed it. A session may also continue
        # after the last stored second, unless it only starts then.
        is_in_range = (second >= self.first_item_seconds.take(sessions.item, mode="clip")) & (
            second <= self.last_second
        )
        matched_count = np.add.reduceat(is_matched, starts, dtype=int)
        expected_count = np.add.reduceat(is_matched | is_in_range, starts, dtype=int)
        expected_count = np.where(second[starts] >= self.last_second - 1, sessions.lengths, expected_count)
        return (matched_count >= np.minimum(sessions.lengths, 2)) & (
            matched_count >= MIN_MATCH_FRACTION * expected_count
        )


def match_sequence(stored: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return whether each of the session `keys` is in `stored`, other than by chance. Both are in session order."""
    _, inverse, counts = np.unique(stored >> HOUR_BITS, return_inverse=True, return_counts=True)
    # A window is as long as it takes to make a chance match with any stored window rare.
    collision_probability = min(((counts * (counts - 1.0)).sum() + 1) / len(stored) ** 2, 0.5)
    size = math.ceil(math.log(MAX_WINDOW_COLLISION_RATE / len(stored), collision_probability))
    size = min(size, MAX_WINDOW_SIZE, len(stored), len(keys))
    starts = np.flatnonzero(_match_within_hours(_hash_windows(stored, size), _hash_windows(keys, size)))
    # --min-item-count and period boundaries alter some of the sessions between two matched windows.
    distances = np.diff(starts, append=len(keys) + size + MAX_GAP_SIZE + 1)
    is_matched = np.zeros(len(keys), dtype=bool)
    is_matched[concat_ranges(starts, np.where(distances <= size + MAX_GAP_SIZE, distances, size))] = True

    # A session needs no neighbors if stored sessions of its length almost never recur.
    totals = np.bincount(_get_lengths(stored), minlength=2**LENGTH_BITS)
    recurrences = np.bincount(_get_lengths(stored), counts[inverse] > 1, minlength=2**LENGTH_BITS)
    is_distinctive = (recurrences + 1 <= totals / 100)[_get_lengths(keys)]
    return is_matched | (is_distinctive & _match_within_hours(stored, keys))


def match_format1_keys(stored: np.ndarray, sessions: Sessions, is_timed: bool) -> np.ndarray:
    """Return whether each of `sessions` is among the sorted keys of a format 1 run.

    Such a key hashes a session's start and first item or, unless `is_timed`, its items and the previous session's.
    """
    starts = sessions.offsets[:-1]
    if is_timed:
        keys = _mix_bits(_mix_bits(sessions.time[starts].view(np.uint64)) + sessions.item[starts].astype(np.uint64))
        return _is_in_sorted(keys, stored)
    hashes = _map_chunks(_hash_items, sessions)
    is_matched = _is_in_sorted(_mix_bits(np.append(np.uint64(0), hashes[:-1])) + hashes, stored)
    # An isolated match is chance. The first session of a matched range has another predecessor.
    is_pair = is_matched[:-1] & is_matched[1:]
    return np.convolve(np.append(is_pair, False), [1, 1, 1])[1:-1] > 0


def _hash_windows(keys: np.ndarray, size: int) -> np.ndarray:
    """Return a key for each `size` adjacent sessions, with the hour of the first."""
    count = len(keys) - size + 1
    hashes = np.zeros(count, dtype=np.uint64)
    for offset in range(size):
        hashes = _mix_bits(hashes + (keys[offset : offset + count] >> HOUR_BITS))
    return hashes >> HOUR_BITS << HOUR_BITS | keys[:count] & (2**HOUR_BITS - 1)


def _match_within_hours(stored: np.ndarray, keys: np.ndarray) -> np.ndarray:
    stored, order = np.sort(stored), keys.argsort()  # a search for sorted values stays in the CPU's cache
    lower, is_matched = keys[order] - MAX_SHIFT_HOURS, np.empty(len(keys), dtype=bool)
    is_matched[order] = stored.take(stored.searchsorted(lower), mode="clip") - lower <= 2 * MAX_SHIFT_HOURS
    return is_matched


def _get_lengths(keys: np.ndarray) -> np.ndarray:
    return (keys >> HOUR_BITS & (2**LENGTH_BITS - 1)).astype(np.intp)


def _is_in_sorted(keys: np.ndarray, stored: np.ndarray) -> np.ndarray:
    return stored.take(stored.searchsorted(keys), mode="clip") == keys


def _map_chunks(function: Callable[[Sessions], np.ndarray], sessions: Sessions) -> np.ndarray:
    starts = range(0, max(len(sessions), 1), SESSION_CHUNK_SIZE)
    return np.concatenate(
        [function(sessions.select_range(first, min(first + SESSION_CHUNK_SIZE, len(sessions)))) for first in starts]
    )


def _hash_items(sessions: Sessions) -> np.ndarray:
    position = np.arange(len(sessions.item)) - sessions.offsets[sessions.owner]
    return np.add.reduceat(_mix_bits(pack_pairs(position + 1, sessions.item).view(np.uint64)), sessions.offsets[:-1])


def _mix_bits(numbers: np.ndarray) -> np.ndarray:
    for _ in range(2):
        numbers = (numbers ^ (numbers >> 31)) * np.uint64(0x9E3779B97F4A7C15)
    return numbers
