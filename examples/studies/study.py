"""The studies' common code: flags, runs cached on disk so that a study can resume, and a bar chart."""

import argparse
from pathlib import Path

import dglsess
from dglsess.evaluation.plots import panels
from dglsess.evaluation.tables import as_markdown
from dglsess.figures import save_figure


class Study:
    """Parse the flags of the study `name`, whose help text is `description`, and load its dataset."""

    def __init__(self, name, description):
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("dataset", help="a directory made by `dglsess preprocess`")
        parser.add_argument("-o", "--output", type=Path, default=Path("studies"))
        parser.add_argument("--recipe", default="paper", help="default: %(default)s")
        parser.add_argument("--seeds", type=int, default=1)
        parser.add_argument("--split", choices=["valid", "test"], default="test", help="valid, to choose settings")
        parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for every run")
        self.name, self.flags = name, parser.parse_args()
        self.dataset = dglsess.Dataset.load(self.flags.dataset)
        self.settings = dict(pair.split("=", 1) for pair in self.flags.set)

    def train_seeds(self, model, **changes):
        """Yield the path of each seed's run of `model` with the settings `changes`. Existing runs are reused."""
        settings, recipe = self.settings | changes, self.flags.recipe
        for seed in range(self.flags.seeds):
            name = "-".join([model, recipe, *(f"{key}={value}" for key, value in settings.items()), str(seed)])
            path = self.flags.output / "runs" / self.dataset.fingerprint / name
            if not path.exists():
                print(f"Training {path}", flush=True)
                dglsess.train(model, self.dataset, path, recipe=recipe, seed=seed, resume=True, settings=settings)
            yield path

    def compare_variants(self, variants):
        """Compare the variants (label -> runs) and print their table. Returns it, and each label's entry."""
        paths = {label: [str(path) for path in runs] for label, runs in variants.items()}
        comparison = dglsess.compare([path for runs in paths.values() for path in runs], split=self.flags.split)
        print(as_markdown(comparison), *comparison.notes, *comparison.warnings, sep="\n")
        return comparison, {label: comparison.entry_of(runs[0]) for label, runs in paths.items()}

    def plot_bars(self, title, variants):
        """Compare `variants` (label -> runs), and save a bar chart of them under `title`."""
        _, entries = self.compare_variants(variants)

        def draw(axes, metric):
            for index, entry in enumerate(entries.values()):
                axes.bar(index, 100 * entry.metrics[metric], width=0.6, color=f"C{index}", alpha=0.75)
                if interval := entry.intervals[metric]:
                    axes.vlines(index, *(100 * end for end in interval), color="black")
            labels = [f"{label}\n{100 * entry.metrics[metric]:.2f}" for label, entry in entries.items()]
            axes.set_xticks(range(len(entries)), labels)

        self.save_chart(panels(f"{title} ({self.flags.recipe} recipe; lines are 95% intervals)", "", draw))

    def save_chart(self, figure):
        """Write `figure` to the output directory, under the study's name."""
        path = self.flags.output / f"{self.name}.png"
        save_figure(figure, path)
        print(f"Wrote {path}")
