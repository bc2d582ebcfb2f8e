"""This checkout beside another version of dglsess, alternating in one run. Run it on a quiet machine.

    python benchmarks/regression.py DATA --baseline PYTHON [--only PART...] [--rounds N]

PYTHON is the interpreter of an environment that has the other version. Each version makes its own dataset and run.
"""

import json
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from common import build_parser, describe_hardware, format_metrics, print_table
from scale import simulate_log

import dglsess

# It uses only released names, so that it runs on either version.
REQUEST_SCRIPT = """
import json, statistics, sys, time
import dglsess
recommender, seconds = dglsess.Recommender.load(sys.argv[1]), []
for session in json.load(open(sys.argv[2])):
    started = time.perf_counter()
    recommender.recommend(session)
    seconds.append(time.perf_counter() - started)
print(statistics.median(seconds))
"""


def run_python(python, *arguments):
    """Return the standard output and the seconds of one process. -P keeps the working directory off its path."""
    started = time.perf_counter()
    output = subprocess.run([python, "-P", *map(str, arguments)], check=True, stdout=subprocess.PIPE).stdout
    return output, time.perf_counter() - started


def run_command(python, *arguments):
    output, seconds = run_python(python, "-m", "dglsess_cli", *arguments, "--json")
    return json.loads(output.splitlines()[0]), seconds


def measure_training(python, directory, flags):
    run_command(python, "preprocess", flags.data / "benchmarks" / flags.split, "-o", directory / "data", "--overwrite")
    arguments = ["train", "hicg", directory / "data", "--recipe", flags.recipe, "-o", directory / "run", "--overwrite"]
    report, seconds = run_command(python, *arguments)
    print(
        f"{directory.name}: {format_metrics(run_command(python, 'eval', directory / 'run')[0]['metrics'])}", flush=True
    )
    return {"`train`, s": seconds, "Training steps, s per 1M samples": 1e6 / report["samples_per_second"]}


def measure_inference(python, directory, flags):
    """It needs the run that the `training` part wrote."""
    dataset, run = dglsess.Dataset.load(flags.work / "regression" / "current" / "data"), directory / "run"
    events = dataset.sessions.select_range(*dataset.get_period("test"))
    sessions = [[dataset.items[item] for item in items[:-1]] for items in np.split(events.item, events.offsets[1:-1])]
    log, requests = directory / "log.csv", directory / "requests.json"
    log.write_text("session,item\n" + "".join(f"{i},{item}\n" for i, items in enumerate(sessions) for item in items))
    requests.write_text(json.dumps(sessions[:1500]))
    return {
        "`eval`, s": run_command(python, "eval", run)[1],
        "`recommend --input`, s": run_command(python, "recommend", run, "--input", log)[1],
        "`recommend` for one session, s": run_command(python, "recommend", run, *sessions[0])[1],
        "`Recommender.recommend`, ms": 1000 * float(run_python(python, "-c", REQUEST_SCRIPT, run, requests)[0]),
    }


def measure_preprocessing(python, directory, flags):
    log = simulate_log(flags.work, flags.rows, 50_000)
    _, seconds = run_command(python, "preprocess", log, "-o", directory / "synthetic", "--overwrite")
    return {f"`preprocess`, {flags.rows:g}M synthetic CSV rows, s": seconds}


PARTS = {"training": measure_training, "inference": measure_inference, "preprocessing": measure_preprocessing}


def measure_rows(flags):
    for part in flags.only:
        times = defaultdict(lambda: defaultdict(list))
        for _ in range(flags.rounds):
            for version, python in (("baseline", flags.baseline), ("current", sys.executable)):
                for name, value in PARTS[part](python, flags.work / "regression" / version, flags).items():
                    times[name][version].append(value)
        for name, by_version in times.items():
            baseline, current = map(statistics.median, by_version.values())
            yield [name, f"{baseline:.2f}", f"{current:.2f}", f"{baseline / current:.2f}×"]


if __name__ == "__main__":
    arguments = build_parser(__doc__)
    arguments.add_argument("--baseline", type=Path, required=True, metavar="PYTHON")
    arguments.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    arguments.add_argument("--rounds", type=int, default=3)
    arguments.add_argument("--split", default="diginetica", help="a directory under DATA/benchmarks")
    arguments.add_argument("--recipe", default="default")
    arguments.add_argument("--rows", type=float, default=33, metavar="MILLIONS")
    print_table(["Median time", "Baseline", "Current", "Speedup"], list(measure_rows(arguments.parse_args())))
    print(describe_hardware())
