"""HICG's Figure 9: validation accuracy after each epoch."""

from study import Study

from dglsess.evaluation.plots import learning_curves

study = Study("accuracy_by_epoch", __doc__)
comparison, _ = study.compare_variants(
    {model: study.train_seeds(model) for model in ("hicg", "hicg-cl", "sr-gnn", "mgnn-spred")}
)
study.save_chart(learning_curves(comparison))
