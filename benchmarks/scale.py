"""Preprocessing and training at scale, on synthetic logs. It needs about 25 GB of disk.

python benchmarks/scale.py [--rows MILLIONS...] [--only preprocess|catalog]
"""

import argparse
import shutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from common import describe_hardware, measure_command, print_table

import dglsess

EVENTS_PER_SESSION = 6.56


def simulate_log(work, millions, items):
    path = work / f"synthetic-{millions:g}m-{items}.csv"
    if not path.exists():
        # In a process of its own, or the memory that it took would count toward the next command's peak.
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            sessions = int(millions * 1e6 / EVENTS_PER_SESSION)
            process.submit(dglsess.simulate, work / "partial.csv", sessions, items, 180).result().rename(path)
    return path


def measure_preprocessing(work, sizes):
    for millions in sizes:
        summary, seconds, peak = measure_command(
            "preprocess", simulate_log(work, millions, 50_000), "-o", work / "scale", "--overwrite"
        )
        yield [f"{summary['rows']:,}", f"{seconds:.1f}", f"{summary['rows'] / seconds / 1e6:.2f}M", f"{peak:.2f}"]
    shutil.rmtree(work / "scale")


def measure_catalog_sizes(work):
    """One epoch with every stage of the default recipe. Most of the larger shop's 6M items never occur."""
    for items in (43_000, 6_000_000):
        measure_command("preprocess", simulate_log(work, 5, items), "-o", work / "catalog", "--overwrite")
        run, _, peak = measure_command(
            "train", "hicg", work / "catalog", "-o", work / "run", "--overwrite", "--epochs", 1
        )
        yield [f"{run['items']:,}", f"{run['samples_per_second']:,.0f}", f"{peak:.2f}"]


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--work", type=Path, default=Path(__file__).parent / "work")
    arguments.add_argument("--rows", nargs="+", type=float, default=[3, 33, 100], metavar="MILLIONS")
    arguments.add_argument("--only", choices=["preprocess", "catalog"])
    flags = arguments.parse_args()
    if flags.only != "catalog":
        print_table(["CSV rows", "Seconds", "Rows/s", "Peak GB"], measure_preprocessing(flags.work, flags.rows))
    if flags.only != "preprocess":
        print_table(["Items", "Samples/s", "Peak GB"], measure_catalog_sizes(flags.work))
    print(describe_hardware())
