"""HICG's Figure 7: graphs with and without behavior crossing, beside a model that ignores behaviors."""

from study import Study

study = Study("constructions", __doc__)
variants = {
    "without behaviors": study.train_seeds("hicg", behaviors=False),
    "without crossing": study.train_seeds("hicg", crossing=False),
    "with crossing": study.train_seeds("hicg"),
}
study.plot_bars("HICG's graph constructions", variants)
