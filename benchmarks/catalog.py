"""Default `hicg` with a catalog and without: test accuracy, training time and the time of one request.

python benchmarks/catalog.py DATA [--on NAME ...] [--skip-baseline]
"""

import pickle
import shutil
import statistics
import time

import numpy as np
import pandas as pd
from common import LOGS, build_parser, describe_hardware, format_metrics, list_prefix_ids, print_table

import dglsess

ATTRIBUTES = {"retailrocket-8days": ["CatId"], "rees46-electronics": ["category_id", "brand", "price"]}
NAMES = [*ATTRIBUTES, "random-attributes", "beauty", "beauty-new-items"]
REMOVED_ITEM_INTERVAL = 17


def write_beauty_without_new_items(source, output_directory):
    shutil.copytree(source, output_directory, dirs_exist_ok=True, copy_function=shutil.copyfile)
    sessions = pickle.loads((source / "all_train_seq.txt").read_bytes())
    kept = [[item for item in session if item % REMOVED_ITEM_INTERVAL] for session in sessions]
    (output_directory / "all_train_seq.txt").write_bytes(pickle.dumps(list(filter(None, kept))))
    return output_directory


def build_random_table(log):
    ids, rng = pd.read_csv(log, sep="\t")["ItemId"].unique(), np.random.default_rng(0)
    titles = [" ".join(f"word{word}" for word in words) for words in rng.integers(2000, size=(len(ids), 5))]
    categories = [f"category{code}" for code in rng.integers(100, size=len(ids))]
    return pd.DataFrame({"item_id": ids, "title": titles, "category": categories, "price": rng.random(len(ids))})


def get_inputs(name, flags):
    """Return the log, and the options that add its catalog."""
    if name in ATTRIBUTES:
        return flags.data / "logs" / LOGS[name][0], {"attribute": ATTRIBUTES[name]}
    if name == "random-attributes":
        log = flags.data / "logs" / "retailrocket-8days.tsv"
        return log, {"items": build_random_table(log)}
    log = flags.data / "benchmarks" / "beauty"
    if name == "beauty-new-items":
        log = write_beauty_without_new_items(log, flags.work / "beauty-new-items")
    return log, {"items": flags.data / "benchmarks" / "beauty-items.csv.gz"}


def format_accuracy(name, run):
    if not name.startswith("beauty"):
        return format_metrics(dglsess.evaluate(run).metrics)
    evaluation = dglsess.evaluate(run, k=[10], exclude_seen=True)
    if name == "beauty":
        return f"{100 * evaluation.metrics['hr@10']:.2f} / {100 * evaluation.metrics['ndcg@10']:.2f}"
    dataset = dglsess.Dataset.load(evaluation.dataset)
    is_removed = np.array(dataset.items, dtype=int)[dataset.samples("test").label] % REMOVED_ITEM_INTERVAL == 0
    return f"{100 * (evaluation.rank[is_removed] <= 10).mean():.2f}"


def measure_request_ms(run, dataset):
    recommender, seconds = dglsess.Recommender(run), []
    for events in list_prefix_ids(dataset, dataset.samples("test").subsample_evenly(300)):
        start_time = time.perf_counter()
        recommender.recommend(events)
        seconds.append(time.perf_counter() - start_time)
    return 1000 * statistics.median(seconds)


def measure_rows(flags):
    for name in flags.on:
        log, options = get_inputs(name, flags)
        for has_catalog in (True,) if flags.skip_baseline else (False, True):
            directory = flags.work / "catalog" / f"{name}-{has_catalog}"
            dataset = dglsess.preprocess(log, directory / "data", overwrite=True, **(options if has_catalog else {}))
            run = dglsess.train("hicg", dataset, directory / "run", overwrite=True)
            times = f"{run.report.train_seconds:.0f}", f"{measure_request_ms(run, dataset):.2f}"
            yield name, "yes" if has_catalog else "no", format_accuracy(name, run), *times


parser = build_parser(__doc__)
parser.add_argument("--on", nargs="+", choices=NAMES, default=NAMES)
parser.add_argument("--skip-baseline", action="store_true", help="train only with the catalog")
print_table(["Data", "Catalog", "Accuracy", "Train s", "Request ms"], measure_rows(parser.parse_args()))
print(describe_hardware())
