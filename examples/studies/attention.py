"""HICG's Table 4: what each level of attention is worth."""

from study import Study

study = Study("attention", __doc__)
variants = {
    "none": study.train_seeds("hicg", intra=False, inter=False),
    "intra only": study.train_seeds("hicg", inter=False),
    "inter only": study.train_seeds("hicg", intra=False),
    "both": study.train_seeds("hicg"),
}
study.plot_bars("HICG's attention", variants)
