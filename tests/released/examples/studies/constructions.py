"""HICG's Figure 7: graphs with and without behavior crossing, beside a model that is blind to behaviors."""

from study import Study

study = Study("constructions", __doc__)
variants = {
    "blind to behaviors": study.runs("hicg", behaviors=False),
    "without crossing": study.runs("hicg", crossing=False),
    "with crossing": study.runs("hicg"),
}
study.bars("HICG's graph constructions", variants)
