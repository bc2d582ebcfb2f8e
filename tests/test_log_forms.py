"""One generated log, written in many forms, gives one dataset."""

import bz2
import gzip
import itertools
import json
import lzma
import random
from compression import zstd
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from logs import generate_log

import dglsess

COMPRESSORS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress, ".zst": zstd.compress}
TIME_SPELLINGS = [
    lambda time: int(time.timestamp()),
    lambda time: int(time.timestamp()) * 10**6,
    lambda time: f"{time:%Y-%m-%d %H:%M:%S}",
    lambda time: f"{time:%Y%m%dT%H%M%SZ}",
    lambda time: f"{time.astimezone(timezone(timedelta(hours=-7))):%Y-%m-%d %H:%M:%S %z}",
]
NESTINGS = [
    lambda row: row,
    lambda row: row | {"item_id": [row["item_id"]]},
    lambda row: {"product": {"id": row.pop("item_id"), "price": 3}} | row,
    lambda row: {"properties": {"product_id": row.pop("item_id")}} | row,
]


def split_into_files(log, rng):
    """Return consecutive periods, which may overlap, or else a random partition."""
    file_count = rng.randint(1, 4)
    if rng.random() < 0.3:
        return [log.sample(frac=1, random_state=0)[index::file_count] for index in range(file_count)]
    by_time, overlap = log.sort_values("timestamp", kind="stable"), rng.choice([0, 3, 60])
    cuts = np.linspace(0, len(log), file_count + 1).astype(int)
    return [by_time[first : stop + overlap] for first, stop in itertools.pairwise(cuts)]


def write_file(frame, stem, nest, rng):
    frame = rng.choice([frame, frame[::-1], frame.sample(frac=1, random_state=1), frame.sort_values("item_id")])
    spell = rng.choice(TIME_SPELLINGS)
    frame = frame.assign(timestamp=[spell(datetime.fromtimestamp(time, UTC)) for time in frame["timestamp"]])
    records = [nest(row) for row in frame.to_dict("records")]
    suffix = rng.choice([".parquet", ".jsonl", ".json", *[".csv", ".tsv"] * (nest is NESTINGS[0])])
    if suffix == ".parquet":
        pd.DataFrame(records).to_parquet(f"{stem}.parquet")
        return
    texts = {".jsonl": "\n".join(map(json.dumps, records)), ".json": json.dumps(records, indent=1)}
    text = texts.get(suffix) or frame.to_csv(index=False, sep="\t" if suffix == ".tsv" else ",")
    compression = rng.choice(list(COMPRESSORS))
    Path(f"{stem}{suffix}{compression}").write_bytes(COMPRESSORS[compression](text.encode()))


@pytest.mark.parametrize("seed", range(24))
def test_form_does_not_change_the_dataset(seed):
    log, rng = generate_log(80, seed, days=1), random.Random(seed)
    Path("log").mkdir()
    nest = rng.choice([*NESTINGS, NESTINGS[0]])
    for index, frame in enumerate(split_into_files(log, rng)):
        write_file(frame, f"log/part-{index + 8}", nest, rng)
    dataset = dglsess.preprocess("log")
    assert (dataset.fingerprint, dataset.warnings) == (dglsess.preprocess(log).fingerprint, [])
