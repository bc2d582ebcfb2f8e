"""A synthetic shop, for the demo, the tests and the scale benchmarks. None of its figures describe real people."""

import csv
import os
from pathlib import Path

import duckdb
import numpy as np

from dglsess.ingestion.database import quote_literal

AISLE_SIZE = 20  # items in an aisle
VIEW, CART, PURCHASE = range(3)
START = 1_767_225_600  # 2026-01-01
SESSION_CHUNK_SIZE = 500_000
NEW_ITEM_COUNT = 10  # of the item table; they never occur in the log
PRODUCTS = [
    "mug",
    "teapot",
    "kettle",
    "skillet",
    "knife",
    "apron",
    "lamp",
    "candle",
    "rug",
    "cushion",
    "blanket",
    "towel",
    "backpack",
    "tent",
    "boots",
    "jacket",
    "scarf",
    "notebook",
    "pen",
    "headphones",
]
COLORS = ["black", "white", "red", "blue", "green", "yellow", "gray"]
STYLES = ["Classic", "Compact", "Deluxe", "Rustic", "Modern"]


def simulate(
    path: str | os.PathLike[str], sessions: int = 6000, items: int = 400, days: int = 28, seed: int = 0
) -> Path:
    """Write a CSV log with the columns session_id, timestamp, item_id, behavior and device.

    A session has about 6.5 events. Shoppers mostly stay in an aisle, and three effects are planted:
    behavior (after a cart or a purchase they move on to the next aisle), input context (each device
    favors its own half of an aisle) and interval (they come back to an item that they lingered on).
    """
    rng, path = np.random.default_rng(seed), Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    starts = START + np.sort(rng.random(sessions)) * days * 86400
    with duckdb.connect() as db:
        db.execute("SET enable_progress_bar = false")
        for first in range(0, sessions, SESSION_CHUNK_SIZE):
            db.register(
                "batch",
                _generate_events(starts[first : first + SESSION_CHUNK_SIZE], first, max(items // AISLE_SIZE, 1), rng),
            )
            db.execute("INSERT INTO log FROM batch" if first else "CREATE TABLE log AS FROM batch")
        db.execute(
            f"""COPY (SELECT 's' || session AS session_id,
                strftime(make_timestamp_ms((time * 1000)::BIGINT), '%Y-%m-%dT%H:%M:%S.%gZ') AS timestamp,
                'sku-' || item AS item_id, ['view', 'cart', 'purchase'][behavior + 1] AS behavior,
                ['desktop', 'mobile'][device + 1] AS device
            FROM log ORDER BY time, session) TO {quote_literal(path)} (FORMAT csv)"""
        )
    return path


def simulate_item_table(path: str | os.PathLike[str], items: int = 400, seed: int = 0) -> Path:
    """Write the CSV item table of `simulate`'s shop, with the columns item_id, title, category, price and available.

    Each aisle is a category. One item in 25 is unavailable, and the last `NEW_ITEM_COUNT` items are not in the log.
    """
    rng, path, aisle_count = np.random.default_rng(seed), Path(path), max(items // AISLE_SIZE, 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    aisles = [*np.arange(aisle_count).repeat(AISLE_SIZE).tolist(), *(np.arange(NEW_ITEM_COUNT) % aisle_count).tolist()]
    base_prices = rng.uniform(8, 80, aisle_count)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["item_id", "title", "category", "price", "available"])
        for item, aisle in enumerate(aisles):
            series, index = divmod(aisle, len(PRODUCTS))
            category = PRODUCTS[index] + (f" {series + 1}" if series else "")
            title = f"{STYLES[item % len(STYLES)]} {COLORS[item % len(COLORS)]} {category}"
            price = round(base_prices[aisle] * rng.uniform(0.7, 1.4)) - 0.01
            writer.writerow([f"sku-{item}", title, category, f"{price:.2f}", str(item % 25 != 24).lower()])
    return path


def _generate_events(time: np.ndarray, first: int, aisles: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """All sessions take each step together, and drop out as they end."""
    session = np.arange(first, first + len(time))
    device = rng.integers(2, size=len(time))
    item = _sample_items((aisles * rng.random(len(time)) ** 1.5).astype(np.int64), device, rng)
    behavior, liked = np.full(len(time), VIEW), np.full(len(time), -1)
    steps = []
    while len(session):
        steps.append({"session": session, "time": time, "item": item, "behavior": behavior, "device": device})
        stays = rng.random(len(session)) < (0.82 if len(steps) > 1 else 1)
        session, time, item, behavior, device, liked = (
            a[stays] for a in (session, time, item, behavior, device, liked)
        )
        acts, wanders, returns, lingers = rng.random((4, len(session)))

        advances = acts < np.array([0.1, 0.4, 0])[behavior]
        aisle = np.where(
            wanders < 0.1, rng.integers(aisles, size=len(item)), (item // AISLE_SIZE + (behavior != VIEW)) % aisles
        )
        viewed = np.where((liked >= 0) & (returns < 0.8), liked, _sample_items(aisle, device, rng))
        lingered = (lingers < 0.25) & ~advances
        time = time + np.where(lingered, rng.uniform(120, 300, len(time)), rng.uniform(3, 20, len(time)))
        liked = np.where(lingered, item, -1)
        item, behavior = np.where(advances, item, viewed), np.where(advances, behavior + 1, VIEW)
    return {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}


def _sample_items(aisle: np.ndarray, device: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An item of each aisle: popular ones more often, counted from the device's own half."""
    rank = (AISLE_SIZE * rng.random(len(aisle)) ** 3).astype(np.int64)
    return aisle * AISLE_SIZE + (rank + device * AISLE_SIZE // 2) % AISLE_SIZE
