"""How similar every item is to a given one."""

import numpy as np
import torch

from dglsess.ranking.catalog_view import CatalogView
from dglsess.ranking.content import LABEL_WEIGHT


def compute_unit_vectors(vectors: np.ndarray, view: CatalogView | None) -> torch.Tensor:
    """Normalize the trained `vectors`, and append for each new item the mean of its proxies, or zero without any."""
    unit_vectors = torch.nn.functional.normalize(torch.from_numpy(vectors), dim=1)
    if view is None:
        return unit_vectors
    proxies = torch.from_numpy(view.proxies[:-1].astype(np.int64))
    means = unit_vectors[proxies].mean(1) * (proxies[:, :1] >= 0)
    return torch.cat([unit_vectors, torch.nn.functional.normalize(means, dim=1)])


def compute_content_similarities(view: CatalogView, item: int, cosines: np.ndarray | None) -> np.ndarray:
    """Return [items] scores in (0, 1] for the content neighbors of `item`, and in [-1, 0] for all other items.

    Args:
        cosines: [items] They order the other items. By default, the cosines of the content index's dense vectors.
    """
    row = view.rows[item]
    if cosines is None:
        cosines = (view.index.vectors @ view.index.vectors[row])[view.rows[:-1]]
    scores = (cosines - 1) / 2
    if row >= 0:
        entries = view.index.neighbors.lookup_rows(np.array([row]))
        scores[view.items[entries.item]] = entries.counts @ [1, LABEL_WEIGHT**2] / (1 + LABEL_WEIGHT**2)
    return scores
