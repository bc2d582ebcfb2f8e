"""HICG's Tables 6 and 7: the time of one training epoch and of the test, and the peak memory (Linux and macOS)."""

import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor

from matplotlib.figure import Figure
from study import Study

import dglsess

VARIANTS = {
    "SR-GNN": ("sr-gnn", {}),
    "MGNN-SPred": ("mgnn-spred", {}),
    "MCPRN": ("mcprn", {}),
    "HICG": ("hicg", {}),
    "HICG-CL β=10%": ("hicg-cl", {"cl_beta": 0.1}),
    "HICG-CL β=100%": ("hicg-cl", {"cl_beta": 1}),
}
COSTS = ("epoch (s)", "test (s)", "peak memory (GB)")


def measure_costs(model, dataset, recipe, settings):
    """Return the seconds of an epoch, the seconds of the test, and the process's peak memory in GB."""
    with tempfile.TemporaryDirectory() as temp_directory:
        run = dglsess.train(model, dataset, f"{temp_directory}/run", recipe=recipe, refit=False, settings=settings)
        evaluation = dglsess.evaluate(run)
        epoch = len(run.dataset().samples("train")) / run.report.samples_per_second
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    return epoch, evaluation.samples / evaluation.samples_per_second, peak


if __name__ == "__main__":
    study, costs = Study("time_and_memory", __doc__), {}
    print(" " * 16, *(f"{name:>18}" for name in COSTS))
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh_process:  # so that each has its own peak
        for label, (model, changes) in VARIANTS.items():
            settings = study.settings | changes | {"epochs": 1}
            costs[label] = fresh_process.submit(
                measure_costs, model, study.dataset.path, study.flags.recipe, settings
            ).result()
            print(f"{label:<16}", *(f"{cost:18.2f}" for cost in costs[label]), flush=True)

    figure = Figure(figsize=(12, 3.5), layout="constrained")
    for index, axes in enumerate(figure.subplots(1, len(COSTS), sharey=True)):
        axes.bar_label(axes.barh(list(costs), [row[index] for row in costs.values()]), fmt="%.2f")
        axes.set(xlabel=COSTS[index], xmargin=0.15)
    study.save_chart(figure)
