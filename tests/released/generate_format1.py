"""Generate the format 1 fixtures from synthetic data. Run it with commit ac1b300 installed, never a later one.

python tests/released/generate_format1.py /tmp/format1 && cp -r /tmp/format1 tests/released/

A run records its dataset's absolute path, so generate into a neutral directory and copy the result.
"""

import csv
import json
import os
import sys
from pathlib import Path

import dglsess

NETWORK = {"epochs": 2, "dim": 8, "batch_size": 64, "max_length": 12}
COUNTING_MODELS = ["pop", "s-pop", "item-knn", "rules", "vstan"]
OTHER_NETWORKS = ["hicg-cl", "ca-ggnn", "bpr-mf", "fpmc", "gru4rec", "narm", "stamp", "sr-gnn", "tagnn", "mcprn"]
# run name -> model, dataset, arguments of `train`
RUNS = {
    "default": ("hicg", "shop", NETWORK),
    "best": ("hicg", "shop", NETWORK | {"recipe": "best", "rerank": 32}),
    "paper": ("hicg", "shop", NETWORK | {"recipe": "paper"}),
    "ca-ggnn-paper": ("ca-ggnn", "untimed", NETWORK | {"recipe": "paper"}),
    "no-refit": ("hicg", "users", NETWORK | {"refit": False}),
    "updated": ("hicg", "users", {"start_from": "runs/no-refit"}),
    "untimed": ("hicg", "untimed", NETWORK),
    "dgtn": ("dgtn", "shop", NETWORK),
    "mgnn-spred": ("mgnn-spred", "shop", NETWORK),
    **{model: (model, "shop", {}) for model in COUNTING_MODELS},
    **{model: (model, "untimed", NETWORK | {"neighbors": 0}) for model in OTHER_NETWORKS},
}
DATASETS = {
    "shop": {"context": ["device"]},
    "users": {"user": "session_id", "gap": "4m", "timezone": "Europe/Berlin", "rename": {"purchase": "cart"}},
    "untimed": {"time": "none", "behavior": "none"},
}


def build_requests(log_path):
    """Keyword arguments of `Recommender.recommend`, from the log's longest sessions."""
    sessions = {}
    with log_path.open() as file:
        for row in csv.DictReader(file):
            event = {"item": row["item_id"], "behavior": row["behavior"], "time": row["timestamp"]}
            sessions.setdefault(row["session_id"], []).append(event | {"context": {"device": row["device"]}})
    first, second = sorted(sessions.values(), key=len)[-2:]
    return [
        {"events": first[:16]},
        {"events": second[:5], "exclude_seen": True},
        {"events": ["sku-0"]},
        {"events": ["sku-20", "new-item", ["sku-21", "cart"]], "exclude": ["sku-20", "sku-40"]},
        {"events": ["sku-1", "sku-2"], "candidates": ["sku-0", "sku-2", "sku-30", "sku-70"]},
        {"events": ["new-item"]},
        {"events": []},
    ]


def main(output_directory):
    output_directory.mkdir(parents=True)
    os.chdir(output_directory)
    log_path = dglsess.simulate("synthetic-events.csv", sessions=160, items=80, days=6, seed=1)
    requests = build_requests(log_path)
    expected = {"requests": requests, "datasets": {}, "runs": {}}
    for name, options in DATASETS.items():
        dataset = dglsess.preprocess(log_path, f"datasets/{name}", **options)
        expected["datasets"][name] = {"options": options, "description": dataset.describe()}
    for name, (model, dataset_name, options) in RUNS.items():
        dglsess.train(model, f"datasets/{dataset_name}", f"runs/{name}", **options)
        run = dglsess.Run.load(f"runs/{name}")
        recommender, evaluation = dglsess.Recommender(run), dglsess.evaluate(run)
        expected["runs"][name] = {
            "description": run.describe(),
            "answers": [vars(recommender.recommend(k=12, **request)) for request in requests],
            "ranks": evaluation.rank.clip(max=21).tolist(),
            "valid_metrics": dglsess.compare([run], split="valid").entries[0].metrics if name != "updated" else None,
        }
    Path("expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
