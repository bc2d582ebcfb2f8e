"""HICG's Table 5: the contrastive loss's weight λ against its fraction of negatives β.

The loss is summed over components, as Eq. 14 is printed. Add `--set cl_mean=true` for the average.
"""

from study import Study

from dglsess.evaluation.plots import panels

WEIGHTS, BETAS = (0, 0.1, 0.2, 0.3), (0.01, 0.1, 1)

study = Study("contrastive_grid", __doc__)
mean = study.settings.pop("cl_mean", "false")
_, entries = study.compare_variants(
    {
        (weight, beta): study.train_seeds("hicg-cl", cl_weight=weight, cl_beta=beta, cl_mean=mean)
        if weight
        else study.train_seeds("hicg")
        for weight in WEIGHTS
        for beta in BETAS
    }
)


def draw(axes, metric):
    """Plot `metric` against λ, with a line for each β."""
    for beta in BETAS:
        scores = [100 * entries[weight, beta].metrics[metric] for weight in WEIGHTS]
        axes.plot(WEIGHTS, scores, marker="o", label=f"β = {beta:.0%}")
    axes.set_xticks(WEIGHTS)


study.save_chart(panels(f"HICG-CL's contrastive loss ({study.flags.recipe} recipe)", "λ", draw))
