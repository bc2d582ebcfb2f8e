"""Generated event logs as data frames, for the tests of ingestion."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd

import dglsess

START = 1_772_323_200  # 2026-03-01, a Sunday
_file_numbers = itertools.count()


def generate_log(session_count=200, seed=0, days=10):
    """Return sessions of 3 to 8 events at distinct seconds. An item is often followed by its fixed successor."""
    rng = np.random.default_rng(seed)
    item_ids, successors = rng.permutation(9000)[:60] + 1000, rng.permutation(60)
    starts = START + np.sort(rng.choice(days * 8640, session_count, replace=False)) * 10
    rows = []
    for session, time in enumerate(starts.tolist()):
        item, behavior = rng.integers(60), "view"
        for _ in range(rng.integers(3, 9)):
            rows.append((f"s{session}", str(item_ids[item]), behavior, time))
            time += int(rng.integers(2, 40))
            behavior = "cart" if behavior == "view" and rng.random() < 0.15 else "view"
            if behavior == "view":
                item = successors[item] if rng.random() < 0.7 else rng.integers(60)
    return pd.DataFrame(rows, columns=["session_id", "item_id", "event_type", "timestamp"])


def write_csv(frame):
    path = Path(f"log-{next(_file_numbers)}.csv")
    frame.to_csv(path, index=False)
    return path


def preprocess_frames(*frames, **options):
    """Preprocess the frames as CSV files, and verify that every row is accounted for."""
    dataset = dglsess.preprocess([write_csv(frame) for frame in frames], **options)
    if "test" not in options:
        assert sum(map(len, frames)) == dataset.summary.events + sum(dataset.summary.dropped.values())
    return dataset


def format_times(frame, time_format):
    return frame.assign(timestamp=pd.to_datetime(frame["timestamp"], unit="s").dt.strftime(time_format))
