"""dglsess beside RecBole 1.2.1 on Diginetica, in one run. Run it on a quiet machine.

    python benchmarks/speed.py DATA [--only PART...]

RecBole gets an environment of its own, which is made on first use. Its rates come from a random part of the
same samples against the whole catalog; one RecBole epoch is all training samples at that rate.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import (
    Bench,
    build_command,
    build_parser,
    describe_hardware,
    list_prefix_ids,
    measure_command,
    measure_training_rate,
    print_table,
)

import dglsess

HERE = Path(__file__).resolve().parent
RECBOLE = "recbole==1.2.1 torch==2.13.0 setuptools<80 numpy<2 pandas<2.3 scipy<1.14 pyarrow<17 kmeans_pytorch"
PEERS = {"sr-gnn": "SRGNN", "narm": "NARM", "stamp": "STAMP", "gru4rec": "GRU4Rec"}
PARTS = ["default", "best", "paper", "float32", "peers", "costs"]
PEER_SAMPLES = 15_000
ROUNDS = 9


def get_recbole_python(given):
    python = given or HERE / ".venv-recbole" / "bin" / "python"
    if not given and not (python.parent / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *RECBOLE.split()], check=True, stdout=sys.stderr)
        (python.parent / "installed").touch()
    return python


def time_recbole(python, dataset, models):
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory, "peer")
        directory.mkdir()
        (directory / "peer.item").write_text("\n".join(["item_id:token", *dataset.items]))
        for split in ("train", "test"):
            samples = dataset.samples(split)
            samples = samples[np.random.default_rng(0).permutation(len(samples))[:PEER_SAMPLES]]
            rows = [
                f"{number}\t{' '.join(prefix)}\t{dataset.items[label]}"
                for number, (prefix, label) in enumerate(
                    zip(list_prefix_ids(dataset, samples), samples.label, strict=True)
                )
            ]
            header = "session_id:token\titem_id_list:token_seq\titem_id:token"
            (directory / f"peer.{split}.inter").write_text("\n".join([header, *rows]))
        arguments = [python, "-W", "ignore", HERE / "recbole_peer.py", temp_directory, *models]
        output = subprocess.run(arguments, cwd=temp_directory, check=True, stdout=subprocess.PIPE).stdout
    rates = json.loads(output.splitlines()[-1])
    assert all(rate["items"] == len(dataset.items) for rate in rates.values()), "the catalogs differ"
    return rates


def format_rates(what, ours, theirs):
    return [what, f"{ours:,.0f}/s", f"{theirs:,.0f}/s", f"{ours / theirs:.1f}×"]


def compare_with_epoch(what, seconds, dataset, peer):
    epoch = len(dataset.all_samples.select_range(0, dataset.ends["valid"])) / peer["train"]
    return [what, f"{seconds:.0f} s", f"{epoch:.0f} s", f"{seconds / epoch:.3f} of it"]


def measure_default(bench, dataset, peer):
    run = bench.work / "speed-run"
    trained, seconds, peak = measure_command("train", "hicg", dataset.path, "-o", run, "--overwrite")
    yield format_rates("Training, default `hicg`", trained["samples_per_second"], peer["train"])
    yield compare_with_epoch("The whole `train` command, beside one RecBole epoch", seconds, dataset, peer)
    scored, _, eval_peak = measure_command("eval", run)
    yield format_rates("Evaluation", scored["samples_per_second"], peer["evaluate"])
    _, seconds, _ = measure_command("train", "hicg", dataset.path, "-o", f"{run}-short", "--overwrite", "--epochs", 1)
    reached = 100 * measure_command("eval", f"{run}-short")[0]["metrics"]["hr@20"]
    yield compare_with_epoch(f"`train --epochs 1`, which gives HR@20 {reached:.1f}", seconds, dataset, peer)
    yield ["Peak memory of `train` and `eval`", f"{peak:.2f} and {eval_peak:.2f} GB", "", ""]

    recommender, sessions = dglsess.Recommender.load(run), list_prefix_ids(dataset, dataset.samples("test"))
    log = bench.work / "speed-log.csv"
    log.write_text("session,item\n" + "".join(f"{i},{item}\n" for i, items in enumerate(sessions) for item in items))
    started = time.perf_counter()
    answers = sum(1 for _ in recommender.recommend_log(log))
    yield format_rates(
        "Recommending for a log, ids in and out", answers / (time.perf_counter() - started), peer["evaluate"]
    )
    started = time.perf_counter()
    subprocess.run(build_command("recommend", run, "--input", log, "--json"), check=True, stdout=subprocess.DEVNULL)
    rate = len(sessions) / (time.perf_counter() - started)
    yield format_rates("The whole `recommend --input --json` command, start-up included", rate, peer["evaluate"])
    yield measure_request("One request (RecBole's with its tensors ready)", recommender, dataset, peer)


def measure_best(bench, dataset, peer):
    run = bench.work / "speed-run-best"
    _, seconds, peak = measure_command("train", "hicg", dataset.path, "-o", run, "--overwrite", "--recipe", "best")
    yield compare_with_epoch("`best`: the whole `train` command", seconds, dataset, peer)
    scored, _, eval_peak = measure_command("eval", run)
    yield format_rates("`best`: evaluation", scored["samples_per_second"], peer["evaluate"])
    yield ["`best`: peak memory of `train` and `eval`", f"{peak:.2f} and {eval_peak:.2f} GB", "", ""]
    yield measure_request("`best`: one request", dglsess.Recommender.load(run), dataset, peer)


def measure_request(what, recommender, dataset, peer):
    latencies = []
    for session in list_prefix_ids(dataset, dataset.samples("test").subsample_evenly(1000)):
        started = time.perf_counter()
        recommender.recommend(session)
        latencies.append(time.perf_counter() - started)
    ours, theirs = statistics.median(latencies) * 1000, peer["latency"] * 1000
    return [what, f"{ours:.2f} ms", f"{theirs:.2f} ms", f"{ours / theirs:.2f} times as long"]


def measure_alternating_rates(dataset, recipe, variants):
    """Each (model, settings)'s median rate over short rounds, so that a slow spell of the machine hits all alike."""
    rounds = [  # the mixer takes no part in a step
        [
            measure_training_rate(model, dataset, recipe, seconds=1, neighbors=0, **settings)
            for model, settings in variants
        ]
        for _ in range(ROUNDS)
    ]
    return np.median(rounds, axis=0)


def measure_costs(bench, dataset):
    def relative(what, rate, base):
        return [what, f"{rate:,.0f}/s", f"{base:,.0f}/s", f"{base / rate:.2f}"]

    for recipe in ("default", "paper"):
        betas = 0.1, 1
        plain, *rates = measure_alternating_rates(
            dataset, recipe, [("hicg", {}), *(("hicg-cl", {"cl_beta": b}) for b in betas)]
        )
        for beta, rate in zip(betas, rates, strict=True):
            yield relative(f"`hicg-cl` at β = {beta}, {recipe} recipe", rate, plain)

    quiet = measure_training_rate("hicg", dataset)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            yield relative("Another program takes a core", measure_training_rate("hicg", dataset), quiet)
        finally:
            busy.kill()

    log = dglsess.simulate(bench.work / "speed-shop.csv", sessions=150_000, items=43_000)
    shop = dglsess.preprocess(log, bench.work / "speed-shop", context="device", overwrite=True)
    no_context = {"input_context": False, "interval": False}
    variants = [("hicg", settings) for settings in ({}, no_context, no_context | {"behaviors": False})]
    full, without_context, clicks = measure_alternating_rates(shop, "default", variants)
    yield relative("Context (synthetic log)", full, without_context)
    yield relative("Context and three behaviors (synthetic log)", full, clicks)


def main():
    arguments = build_parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments.add_argument("--recbole-python", type=Path, help="the Python of an environment that has RecBole")
    flags = arguments.parse_args()
    bench = Bench(flags.data, flags.work)
    dataset = bench.dataset("diginetica")

    def generate_rows():
        peer = time_recbole(
            get_recbole_python(flags.recbole_python), dataset, PEERS.values() if "peers" in flags.only else ["SRGNN"]
        )
        if "default" in flags.only:
            yield from measure_default(bench, dataset, peer["SRGNN"])
        if "best" in flags.only:
            yield from measure_best(bench, dataset, peer["SRGNN"])
        if "paper" in flags.only:
            yield format_rates(
                "Training, `hicg --recipe paper`",
                measure_training_rate("hicg", dataset, "paper"),
                peer["SRGNN"]["train"],
            )
        if "float32" in flags.only:
            rate = measure_training_rate("hicg", dataset, precision="float32")
            yield format_rates("Training, default `hicg` with `precision=float32`", rate, peer["SRGNN"]["train"])
        for ours, theirs in PEERS.items() if "peers" in flags.only else ():
            yield format_rates(
                f"Training, default `{ours}` beside RecBole's {theirs}",
                measure_training_rate(ours, dataset),
                peer[theirs]["train"],
            )

    if flags.only != ["costs"]:
        print_table(["Diginetica", "dglsess", "RecBole SRGNN", "Ratio"], generate_rows())
    if "costs" in flags.only:
        print_table(["Training `hicg`", "With", "Without", "Times as long"], measure_costs(bench, dataset))
    print(describe_hardware())


if __name__ == "__main__":
    main()
