"""What the studies share: their flags, runs that are kept so that a study resumes, and a bar chart."""

import argparse
from pathlib import Path

import dglsess
from dglsess.evaluation.plots import panels
from dglsess.evaluation.tables import as_markdown
from dglsess.figures import save_figure


class Study:
    def __init__(self, name, description):
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("dataset", help="a folder made by `dglsess preprocess`")
        parser.add_argument("-o", "--output", type=Path, default=Path("studies"))
        parser.add_argument("--recipe", default="paper", help="default: %(default)s")
        parser.add_argument("--seeds", type=int, default=1)
        parser.add_argument("--split", choices=["valid", "test"], default="test", help="valid, to choose settings")
        parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for every run")
        self.name, self.flags = name, parser.parse_args()
        self.dataset = dglsess.Dataset.load(self.flags.dataset)
        self.settings = dict(pair.split("=", 1) for pair in self.flags.set)

    def runs(self, model, **changes):
        """The run of each seed. Studies share the runs that they have in common."""
        settings, recipe = self.settings | changes, self.flags.recipe
        for seed in range(self.flags.seeds):
            name = "-".join([model, recipe, *(f"{key}={value}" for key, value in settings.items()), str(seed)])
            path = self.flags.output / "runs" / self.dataset.fingerprint / name
            if not path.exists():
                print(f"Training {path}", flush=True)
                dglsess.train(model, self.dataset, path, recipe=recipe, seed=seed, resume=True, settings=settings)
            yield path

    def compare(self, variants):
        """Compare the variants (label -> runs) and print their table. Returns it, and each label's entry."""
        paths = {label: [str(path) for path in runs] for label, runs in variants.items()}
        comparison = dglsess.compare([path for runs in paths.values() for path in runs], split=self.flags.split)
        print(as_markdown(comparison))
        return comparison, {label: comparison.entry_of(runs[0]) for label, runs in paths.items()}

    def bars(self, title, variants):
        _, entries = self.compare(variants)

        def draw(axes, metric):
            for place, entry in enumerate(entries.values()):
                axes.bar(place, 100 * entry.metrics[metric], width=0.6, color=f"C{place}", alpha=0.75)
                axes.vlines(place, *(100 * end for end in entry.intervals[metric]), color="black")
            labels = [f"{label}\n{100 * entry.metrics[metric]:.2f}" for label, entry in entries.items()]
            axes.set_xticks(range(len(entries)), labels)

        self.save(panels(f"{title} ({self.flags.recipe} recipe; lines are 95% intervals)", "", draw))

    def save(self, figure):
        path = self.flags.output / f"{self.name}.png"
        save_figure(figure, path)
        print(f"Wrote {path}")
