"""Going live: the HTTP service under load, kills at random moments, and a day's update. Linux only.

    python benchmarks/production.py DATA http|kills|update

The load goes to a server that this script starts on 127.0.0.1, and stops by itself.
"""

import asyncio
import json
import random
import shutil
import socket
import subprocess
import time
import urllib.request
from collections import Counter

import duckdb
import numpy as np
from common import Bench, build_command, build_parser, describe_hardware, format_metrics, list_prefix_ids, print_table

import dglsess

DAY = 86_400


async def run_client(port, requests, until, statuses, latencies):
    """One connection, which sends its next request as soon as it has an answer."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    while (started := time.perf_counter()) < until:
        writer.write(random.choice(requests))
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r")[0]))
        latencies.append(time.perf_counter() - started)
        statuses[int(head[9:12])] += 1
    writer.close()


def http(bench, flags):
    runs = [bench.run("hicg", "diginetica", seed=seed).path for seed in (0, 1)]
    live, dataset = bench.work / "live", bench.dataset("diginetica")
    live.unlink(missing_ok=True)
    live.symlink_to(runs[0].resolve())
    bodies = (
        json.dumps({"events": [{"item": i} for i in items]})
        for items in list_prefix_ids(dataset, dataset.samples("test").subsample_evenly(5000))
    )
    head = "POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: "
    requests = [f"{head}{len(body)}\r\n\r\n{body}".encode() for body in bodies]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def get(path):
        return urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=10).read().decode()

    def get_memory_mb():
        return float(get("/metrics").partition("\nprocess_resident_memory_bytes ")[2].split()[0]) / 1e6

    async def load(seconds):
        statuses, latencies, until = Counter(), [], time.perf_counter() + seconds
        await asyncio.gather(
            *(run_client(port, requests, until, statuses, latencies) for _ in range(flags.connections))
        )
        p50, p99 = np.quantile(latencies, [0.5, 0.99]) * 1000
        errors = statuses.total() - statuses[200]
        return [f"{len(latencies) / seconds:,.0f}", f"{p50:.1f}", f"{p99:.1f}", errors, f"{get_memory_mb():.0f}"]

    def generate_rows():
        asyncio.run(load(2))
        version = json.loads(get("/health"))["version"]
        yield ["Before the swap", *asyncio.run(load(flags.seconds / 3))]
        (bench.work / "next").symlink_to(runs[1].resolve())
        (bench.work / "next").replace(live)
        yield ["With the swap", *asyncio.run(load(flags.seconds / 3))]
        assert json.loads(get("/health"))["version"] != version, "the new run did not take over"
        yield ["After it", *asyncio.run(load(flags.seconds / 3))]

    with subprocess.Popen(build_command("serve", live, "--port", port), stderr=subprocess.PIPE, text=True) as server:
        try:
            next(line for line in server.stderr if "Uvicorn running" in line)
            print_table(
                [f"{flags.connections} connections", "Requests/s", "p50 ms", "p99 ms", "Errors", "Server MB"],
                generate_rows(),
            )
        finally:
            server.terminate()


def run_with_kill(arguments, after):
    """Whether the command was still running after so many seconds, and so got SIGKILL."""
    try:
        subprocess.run(build_command(*arguments), timeout=after, check=True, stdout=subprocess.DEVNULL)
    except subprocess.TimeoutExpired:
        return True
    return False


def kills(bench, flags):
    """Each command replaces a finished output, which must stay whole. A resumed training must equal an unbroken one."""
    directory, rng = bench.work / "kills", random.Random(0)
    shutil.rmtree(directory, ignore_errors=True)
    small = bench.dataset("retailrocket-8days").path
    preprocess = ["preprocess", bench.data / "logs" / "mipt-shop.csv.gz", "-o", directory / "data", "--overwrite"]
    train = ["train", "hicg", small, "-o", directory / "run", "--overwrite", "--resume", "--checkpoint-seconds", 0.3]

    def load_weights():
        return {
            name: array.tobytes() for name, array in dglsess.Run.load(directory / "run").pipeline.get_state().items()
        }

    def generate_rows():
        for arguments, content in (
            (preprocess, lambda: dglsess.Dataset.load(directory / "data").fingerprint),
            (train, load_weights),
        ):
            started = time.perf_counter()
            run_with_kill(arguments, None)
            seconds, expected, count, intact = time.perf_counter() - started, content(), 0, 0
            while count < flags.kills // 2:
                if run_with_kill(arguments, rng.uniform(0.1, 1 if arguments is preprocess else 0.5) * seconds):
                    count, intact = count + 1, intact + (content() == expected)
            run_with_kill(arguments, None)
            yield [arguments[0], count, intact, content() == expected]

    print_table(["Command", "Kills", "Earlier output intact", "Finished the same as unbroken"], generate_rows())


def update(bench, flags):
    """Yesterday's run plus one day, against training on everything afresh; both scored on the day after."""
    directory, log = bench.work / "update", duckdb.read_parquet(str(bench.data / "logs" / "globo-news.parquet"))
    directory.mkdir(parents=True, exist_ok=True)
    start = log.aggregate("min(timestamp)").fetchall()[0][0]

    def preprocess_first_days(days):
        path = directory / f"days-{days}"
        log.filter(f"timestamp < {start + days * DAY}").write_parquet(f"{path}.parquet")
        return dglsess.preprocess(f"{path}.parquet", path, test_days=1, overwrite=True)

    def train_or_load(name, dataset, **options):
        path = directory / f"{name}-{flags.days}"
        return dglsess.Run.load(path) if path.exists() else dglsess.train("hicg", dataset, path, resume=True, **options)

    yesterday, today = (
        preprocess_first_days(flags.days + 1),
        preprocess_first_days(flags.days + 2),
    )  # the last day of each is its test
    old = train_or_load("old", yesterday)
    runs = {
        f"Yesterday's run ({flags.days} days)": old,
        "Updated with one more day": train_or_load("updated", today, start_from=old),
        "Trained afresh on all": train_or_load("fresh", today),
    }
    rows = (
        [name, f"{run.report.train_seconds:.0f}", format_metrics(dglsess.evaluate(run, today).metrics)]
        for name, run in runs.items()
    )
    print_table(["Globo", "Train s", "HR@20 / MRR@20 on the following day"], rows)


if __name__ == "__main__":
    checks = {check.__name__: check for check in (http, kills, update)}
    arguments = build_parser(__doc__)
    arguments.add_argument("check", choices=checks)
    arguments.add_argument("--connections", type=int, default=24)
    arguments.add_argument("--seconds", type=float, default=60)
    arguments.add_argument("--kills", type=int, default=20)
    arguments.add_argument("--days", type=int, default=10)
    flags = arguments.parse_args()
    checks[flags.check](Bench(flags.data, flags.work), flags)
    print(describe_hardware())
