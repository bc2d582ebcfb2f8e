"""Times RecBole's models on the samples that speed.py exports. It runs in RecBole's own environment.

python recbole_peer.py FOLDER MODEL...
"""

import json
import statistics
import sys
import time

import torch
from recbole.config import Config
from recbole.data import create_dataset
from recbole.data.utils import get_dataloader
from recbole.utils import get_model, get_trainer, init_seed


def timed(job):
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def measure(directory, name):
    settings = {
        "data_path": directory,
        "benchmark_filename": ["train", "test"],
        "USER_ID_FIELD": "session_id",
        "alias_of_item_id": ["item_id_list"],
        "load_col": {"inter": ["session_id", "item_id_list", "item_id"], "item": ["item_id"]},
        "train_neg_sample_args": None,
        "embedding_size": 100,
        "hidden_size": 100,
        "train_batch_size": 100,
        "eval_batch_size": 512,
        "metrics": ["Hit", "MRR"],
        "topk": [20],
        "valid_metric": "MRR@20",
        "use_gpu": False,
    }
    config = Config(model=name, dataset="peer", config_dict=settings)
    init_seed(0, reproducibility=True)
    train, test = create_dataset(config).build()
    train_data = get_dataloader(config, "train")(config, train, None, shuffle=True)
    test_data = get_dataloader(config, "test")(config, test, None, shuffle=False)
    model = get_model(name)(config, train)
    trainer = get_trainer(config["MODEL_TYPE"], name)(config, model)

    training = timed(lambda: trainer._train_epoch(train_data, 0))
    trainer.eval_collector.data_collect(train_data)
    evaluation = timed(lambda: trainer.evaluate(test_data, load_best_model=False))
    requests = [test.inter_feat[i : i + 1] for i in range(min(500, len(test)))]
    with torch.no_grad():
        latencies = [timed(lambda one=one: model.full_sort_predict(one).topk(20)) for one in requests]
    return {
        "items": train.item_num - 1,
        "train": len(train) / training,
        "evaluate": len(test) / evaluation,
        "latency": statistics.median(latencies),
    }


if __name__ == "__main__":
    directory, *names = sys.argv[1:]
    del sys.argv[1:]  # RecBole reads them too
    print(json.dumps({name: measure(directory, name) for name in names}))
