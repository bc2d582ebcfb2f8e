"""CA-GGNN's ablation: what the input context and the interval are each worth."""

from study import Study

study = Study("context", __doc__)
variants = {
    "neither": study.runs("ca-ggnn", input_context=False, interval=False),
    "input context": study.runs("ca-ggnn", interval=False),
    "interval": study.runs("ca-ggnn", input_context=False),
    "both": study.runs("ca-ggnn"),
}
study.bars("CA-GGNN's contexts", variants)
