"""Every accuracy table of the docs. Runs are kept in --work, so a stopped command resumes.

    python benchmarks/accuracy.py DATA TABLE [--on NAME...] [--seeds N]

records   hicg on the four standard splits; --recipe chooses the recipe
paper     the paper recipes on Diginetica and Yoochoose 1/64
logs      default hicg against the counting models on each real log
worth     what behaviors, crossing edges, each context and the contrastive loss are worth
ablation  hicg without each of its additions, on validation data
models    every model with its default recipe, and its time and memory
"""

from common import LOGS, SPLITS, Bench, build_parser, describe_hardware, format_metrics, print_table

import dglsess
from dglsess.evaluation.compare import HEADLINE_METRICS
from dglsess.models.registry import list_model_names

COUNTING = ["vstan", "rules", "item-knn", "s-pop"]
WORTH = {
    "Behaviors": {"behaviors": False},
    "Crossing edges": {"crossing": False},
    "Input context": {"input_context": False},
    "Interval": {"interval": False},
}
ADDITIONS = {
    "the mixer": {"neighbors": 0},
    "the mixer and the repeat bonus": {"neighbors": 0, "repeat": False},
    "the mixer and positions": {"neighbors": 0, "positions": False},
    "the mixer and the last state": {"neighbors": 0, "last_state": False},
    "the mixer and cosine scores": {"neighbors": 0, "cosine": 0},
    "the mixer and row-wise Adagrad": {"neighbors": 0, "item_rate": 0},
    "the mixer and factored context": {"neighbors": 0, "factored": False},
    "the mixer and the sampled softmax": {"neighbors": 0, "negatives": 0},
}


def format_gains(entry, other):
    """The paired difference in points with its interval, for both metrics; bold where that excludes zero."""

    def format_gain(metric):
        d = entry.minus(other, metric)
        text = f"{100 * d.mean:+.2f} ({100 * d.low:+.1f} to {100 * d.high:+.1f})"
        return f"**{text}**" if d.low > 0 or d.high < 0 else text

    return [format_gain(metric) for metric in HEADLINE_METRICS]


def pool_runs(groups):
    """An entry for each list of runs, all from one comparison."""
    comparison = dglsess.compare([run for runs in groups for run in runs])
    return [comparison.entry_of(runs[0].path) for runs in groups]


def records(bench, flags):
    def generate_rows():
        for name in flags.on or SPLITS:
            (entry,) = pool_runs([[bench.run("hicg", name, flags.recipe, seed) for seed in range(flags.seeds or 3)]])
            intervals = " / ".join(
                "{:.1f}–{:.1f}".format(*(100 * end for end in entry.intervals[m])) for m in HEADLINE_METRICS
            )
            yield [name, len(entry.runs), format_metrics(entry.metrics), intervals, f"{entry.train_seconds:.0f}"]

    print_table(["Split", "Seeds", "HR@20 / MRR@20", "95% interval", "Train s"], generate_rows())


def paper(bench, flags):
    def generate_rows():
        for name in flags.on or ["yoochoose1_64", "diginetica"]:
            for model in flags.models or ["hicg", "hicg-cl", "ca-ggnn", "sr-gnn", "narm", "stamp", "tagnn"]:
                run = bench.run(model, name, "paper", **dict(setting.split("=", 1) for setting in flags.set))
                epochs = f"{run.report.epochs} of {len(run.report.history)}"
                yield [name, model, format_metrics(dglsess.evaluate(run).metrics), epochs]

    print_table(["Split", "Model", "HR@20 / MRR@20", "Best epoch"], generate_rows())


def logs(bench, flags):
    def generate_rows():
        for name in flags.on or LOGS:
            hicg, *baselines = pool_runs([[bench.run(model, name)] for model in ["hicg", *COUNTING]])
            leads = [
                format_gains(hicg, max(baselines, key=lambda r, m=m: r.metrics[m]))[i]
                for i, m in enumerate(HEADLINE_METRICS)
            ]
            yield [name, *(format_metrics(entry.metrics) for entry in [hicg, *baselines]), *leads]

    print_table(["Log", "hicg", *COUNTING, "HR@20 over the best rival", "MRR@20 over the best rival"], generate_rows())


def worth(bench, flags):
    def generate_rows():
        for name in flags.on or ["retailrocket-8days", "retailrocket-buyers", "yoochoose-week"]:
            has_behaviors = len(bench.dataset(name).schema.behaviors) > 1
            parts = {part: change for part, change in WORTH.items() if has_behaviors or part in list(WORTH)[2:]}
            variants = [("hicg", {}), ("hicg-cl", {}), *(("hicg", change) for change in parts.values())]
            seeds = range(flags.seeds or 5)
            full, contrastive, *ablated = pool_runs(
                [[bench.run(model, name, seed=seed, **change) for seed in seeds] for model, change in variants]
            )
            for part, entry in zip(parts, ablated, strict=True):
                yield [name, part, *format_gains(full, entry)]
            yield [name, "Contrastive loss", *format_gains(contrastive, full)]

    print_table(["Log", "Part", "HR@20 gained", "MRR@20 gained"], generate_rows())


def ablation(bench, flags):
    names = flags.on or ["diginetica", "yoochoose1_64", "retailrocket-8days"]
    variants = {
        "best": {"recipe": "best"},
        "best without the reranker": {"recipe": "best", "rerank": 0},
        "default": {},
    } | {f"without {addition}": change for addition, change in ADDITIONS.items()}
    rows = (
        [variant, *(format_metrics(bench.run("hicg", name, **options).report.valid) for name in names)]
        for variant, options in variants.items()
    )
    print_table(["Validation HR@20 / MRR@20", *names], rows)


def models(bench, flags):
    """Costs are those of the last data set, by the whole `train` and `eval` commands."""
    names = flags.on or ["retailrocket-8days", "yoochoose1_64", "diginetica"]

    def generate_rows():
        for model in flags.models or list_model_names():
            results = [bench.commands(model, name) for name in names]
            last = results[-1]
            costs = f"{last['train_seconds']:.0f}", f"{last['eval_seconds']:.0f}", f"{last['peak_gb']:.2f}"
            yield [f"`{model}`", *(format_metrics(result["metrics"]) for result in results), *costs]

    print_table(["Model", *names, "Train s", "Eval s", "Peak GB"], generate_rows())


if __name__ == "__main__":
    tables = {table.__name__: table for table in (records, paper, logs, worth, ablation, models)}
    arguments = build_parser(__doc__)
    arguments.add_argument("table", choices=tables)
    arguments.add_argument("--on", nargs="+", choices=[*SPLITS, *LOGS], metavar="NAME")
    arguments.add_argument("--models", nargs="+", metavar="MODEL")
    arguments.add_argument("--recipe", default="default")
    arguments.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for the paper table")
    arguments.add_argument("--seeds", type=int)
    flags = arguments.parse_args()
    tables[flags.table](Bench(flags.data, flags.work), flags)
    print(describe_hardware())
