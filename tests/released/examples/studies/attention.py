"""HICG's Table 4: what each level of attention is worth."""

from study import Study

study = Study("attention", __doc__)
variants = {
    "none": study.runs("hicg", intra=False, inter=False),
    "intra only": study.runs("hicg", inter=False),
    "inter only": study.runs("hicg", intra=False),
    "both": study.runs("hicg"),
}
study.bars("HICG's attention", variants)
