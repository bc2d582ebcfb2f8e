"""Why an item is in a list: which generators proposed it, and which features moved its score most."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch

from dglsess.data.ragged import pack_pairs
from dglsess.ranking.result import RankingResult, RescorerInput

FEATURE_COUNT = 3  # in an explanation


@dataclass(frozen=True)
class Explanation:
    """One recommended item's origin.

    Attributes:
        generators: The candidate generators that proposed it. If none did, it is `model` for one of the model's top
            items, or `popular` on a cold start.
        features: Feature name -> the score that it adds, compared with its mean over the request's candidates.
            These are the largest effects, largest first. An item that was not rescored has none.
    """

    generators: list[str]
    features: dict[str, float]


@torch.inference_mode()
def explain_items(result: RankingResult, prefix: int, items: np.ndarray) -> list[Explanation]:
    """Explain the item indices `items` in the list of the batch's prefix `prefix`."""
    keys = pack_pairs(np.array([prefix]), items)
    is_generated = {name: np.isin(keys, generated) for name, generated in result.generated_keys.items()}
    explanations = []
    for index, item in enumerate(items.tolist()):
        effects: Counter[str] = Counter()
        for rescorer_input in result.rescorer_inputs:
            effects.update(_measure_effects(rescorer_input, prefix, item))
        largest = sorted(effects.items(), key=lambda pair: -abs(pair[1]))[:FEATURE_COUNT]
        generators = [name for name, mask in is_generated.items() if mask[index]]
        fallback = "popular" if result.is_cold_start[prefix] else "model"
        explanations.append(Explanation(generators or [fallback], {name: value for name, value in largest if value}))
    return explanations


def _measure_effects(rescorer_input: RescorerInput, prefix: int, item: int) -> dict[str, float]:
    """Replace each feature in turn by its mean over the prefix's candidates, and return the score that is lost."""
    candidates, features = rescorer_input.candidates, rescorer_input.features
    span = slice(*candidates.offsets[prefix : prefix + 2])
    values, is_item = features.values[:, span], candidates.item[span] == item
    if not is_item.any():
        return {}
    variants = values[:, is_item].repeat(len(values) + 1, axis=1)  # [features, features + 1]; the last is unchanged
    np.fill_diagonal(variants, values.mean(1))
    corrections = rescorer_input.rescorer.compute_corrections(variants)
    return dict(zip(features.names, (corrections[-1] - corrections[:-1]).astype(float).round(4).tolist(), strict=True))
