"""HICG's Figure 8: accuracy by the length of the session so far."""

from study import Study

from dglsess.evaluation.plots import lengths_compared

study = Study("session_length", __doc__)
comparison, _ = study.compare_variants({model: study.train_seeds(model) for model in ("hicg", "hicg-cl", "sr-gnn")})
study.save_chart(lengths_compared(comparison))
