"""Where one default training step on Diginetica spends its time, beside the floor that its arithmetic sets.

python benchmarks/step.py DATA
"""

import time

import torch
from common import Bench, build_parser, describe_hardware, measure_training_rate, print_table, train_until

PRODUCTS = ("aten::mm", "aten::addmm", "aten::bmm")
GATHERS = ("aten::index", "aten::scatter", "aten::embedding", "aten::_index_put")
BATCH_SIZE, WARM_UP_STEPS, PROFILED_STEPS = 1024, 10, 20


def measure_peak_flops():
    matrix, times = torch.randn(2048, 2048), []
    for _ in range(5):
        started = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - started)
    return 2 * 2048**3 / min(times)


flags = build_parser(__doc__).parse_args()
dataset = Bench(flags.data, flags.work).dataset("diginetica")
step_seconds = BATCH_SIZE / measure_training_rate("hicg", dataset, neighbors=0)  # the mixer takes no part in a step
profile, timestamps = torch.profiler.profile(with_flops=True), []


def should_stop(done, total):
    if len(timestamps) + 1 == WARM_UP_STEPS:
        profile.start()
    timestamps.append(time.perf_counter())
    return len(timestamps) == WARM_UP_STEPS + PROFILED_STEPS


train_until(should_stop, "hicg", dataset, "default", neighbors=0)
profile.stop()
profiled = (timestamps[-1] - timestamps[WARM_UP_STEPS - 1]) / PROFILED_STEPS
operations = {event.key: event for event in profile.key_averages() if event.key.startswith("aten::")}


def sum_operation_seconds(prefixes):
    return (
        sum(event.self_cpu_time_total for key, event in operations.items() if key.startswith(prefixes))
        / 1e6
        / PROFILED_STEPS
    )


flops, peak = sum(operations[key].flops for key in PRODUCTS if key in operations) / PROFILED_STEPS, measure_peak_flops()
parts = {
    "Matrix products": sum_operation_seconds(PRODUCTS),
    "Gathering and scattering rows": sum_operation_seconds(GATHERS),
    "Other tensor operations": sum_operation_seconds("aten::") - sum_operation_seconds(PRODUCTS + GATHERS),
    "Python, NumPy, DGL, autograd and the profiler": profiled - sum_operation_seconds("aten::"),
    "The whole step, profiled": profiled,
    "The whole step, not profiled": step_seconds,
    f"Floor: {flops / 1e9:.2f} GFLOP at the {peak / 1e9:.0f} GFLOP/s of one large product": flops / peak,
}
print_table(
    [f"A step of {BATCH_SIZE:,} samples", "ms"], ([name, f"{1000 * value:.1f}"] for name, value in parts.items())
)
print(describe_hardware())
