"""Starting an item's vector from its text, so that a rare item lies near the items that it resembles."""

import torch

from dglsess.models.base import Model
from dglsess.models.neural import NeuralModel
from dglsess.ranking.catalog_view import CatalogView

CONTENT_NORM = 0.5  # about twice the norm of a random initial vector


def add_content_vectors(model: Model, view: CatalogView, first_item: int) -> None:
    """Add the centered content vectors of `view` to the untrained item vectors from index `first_item` on."""
    if not isinstance(model, NeuralModel) or not model.config.cosine:  # otherwise the norm would act as a bias
        return
    weight, rows = model.items.weight.data, view.rows[first_item : model.item_count]
    vectors = view.index.vectors[:, : weight.shape[1]]
    centered = (vectors[rows] - vectors.mean(0)) * vectors[rows].any(1, keepdims=True)
    weight[first_item : model.item_count, : vectors.shape[1]] += torch.from_numpy(centered).to(weight) * CONTENT_NORM
