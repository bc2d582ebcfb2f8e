"""CA-GGNN's ablation: what the input context and the interval are each worth."""

from study import Study

study = Study("context", __doc__)
variants = {
    "neither": study.train_seeds("ca-ggnn", input_context=False, interval=False),
    "input context": study.train_seeds("ca-ggnn", interval=False),
    "interval": study.train_seeds("ca-ggnn", input_context=False),
    "both": study.train_seeds("ca-ggnn"),
}
study.plot_bars("CA-GGNN's contexts", variants)
