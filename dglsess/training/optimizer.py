"""Adam for the network, and row-wise Adagrad for item vectors so that a step ignores the catalog's size."""

from collections.abc import Mapping

import numpy as np
import torch

from dglsess.models.neural import NeuralModel
from dglsess.nn.items import ItemEmbedding
from dglsess.nn.ops import segment_sum, tensor

WARMUP_FRACTION = 0.05  # of a cycle, in which the rate rises
UPDATE_EPSILON = 0.02  # small relative to the gradient that one sample gives its label's vector
STEP_EPOCHS = 3  # between two decays of the step schedule


def compute_cycle_factor(fraction: float) -> float:
    """Return a factor that rises to 1 and falls to 0 as the completed `fraction` of the steps goes from 0 to 1."""
    return min(fraction / WARMUP_FRACTION, (1 - fraction) / (1 - WARMUP_FRACTION))


def compute_rate_factor(schedule: str, epoch: int, fraction: float, is_update: bool) -> float:
    """Return the multiplier of the learning rates.

    Args:
        schedule: 'cycle', 'constant' or 'step'.
        epoch: The index of the epoch in the stage.
        fraction: The completed fraction of the stage's steps.
        is_update: Whether the model is already trained. It then gets one cycle at a lower rate.
    """
    if is_update:
        return compute_cycle_factor(fraction) * (0.2 if schedule == "step" else 0.5)
    return {"constant": 1.0, "step": 0.1 ** (epoch // STEP_EPOCHS), "cycle": compute_cycle_factor(fraction)}[schedule]


class Optimizer:
    """The optimizer of one stage. Adagrad's accumulators are buffers of the model, so they outlast it.

    Args:
        model: Its settings give the rates and the weight decay.
        batch_size: The number of samples over which the loss is averaged.
        is_update: Whether the model is already trained.
    """

    def __init__(self, model: NeuralModel, batch_size: int, is_update: bool) -> None:
        self.config, self.batch_size, self.is_update = model.config, batch_size, is_update
        embeddings = [module for module in model.modules() if isinstance(module, ItemEmbedding)]
        self.embeddings = embeddings if self.config.item_rate else []
        self.sparse_parameters = [embedding.weight for embedding in self.embeddings]
        sparse_ids = set(map(id, self.sparse_parameters))
        self.dense_parameters = [parameter for parameter in model.parameters() if id(parameter) not in sparse_ids]
        # An update resets Adam's moments. For an item that is in none of its samples, Adam would scale the small
        # gradients of the L2 penalty and the softmax up to full steps, and erase the trained vector.
        epsilon = UPDATE_EPSILON / batch_size if is_update and not self.embeddings else 1e-8
        self.adam = torch.optim.Adam(
            self.dense_parameters, eps=epsilon, weight_decay=self.config.weight_decay, fused=True
        )

    @torch.no_grad()
    def apply_gradients(self, rate_factor: float) -> None:
        """Take one step at `rate_factor` times the configured rates, and clear the gradients."""
        for parameter in self.dense_parameters:
            if parameter.grad is not None and parameter.grad.is_sparse:
                parameter.grad = parameter.grad.to_dense()
        self.adam.param_groups[0]["lr"] = self.config.learning_rate * rate_factor
        self.adam.step()
        for embedding in self.embeddings:
            self._update_rows(embedding, self.config.item_rate * rate_factor)
        for parameter in [*self.dense_parameters, *self.sparse_parameters]:
            parameter.grad = None

    def _update_rows(self, embedding: ItemEmbedding, rate: float) -> None:
        sparse = embedding.weight.grad
        assert sparse is not None
        distinct, index = np.unique(sparse._indices()[0].cpu().numpy(), return_inverse=True)
        row = tensor(distinct, embedding.weight)
        gradient = segment_sum(sparse._values(), tensor(index, embedding.weight), len(row))  # [rows, dim]
        squares = torch.linalg.vecdot(gradient, gradient) * (self.batch_size**2 / gradient.shape[1])
        history = embedding.history.index_add_(0, row, squares).index_select(0, row)
        # The 1 keeps an item that has only been a negative with a small gradient from taking a full step.
        step = (history + 1).rsqrt_() * (-rate * self.batch_size)
        embedding.weight.index_copy_(0, row, embedding.weight.index_select(0, row).addcmul_(gradient, step[:, None]))

    def get_state(self) -> dict[str, np.ndarray]:
        """Return Adam's moments and step counts."""
        moments = self.adam.state_dict()["state"]
        return {f"{i}.{name}": value.cpu().numpy() for i in moments for name, value in moments[i].items()}

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Load a `state` from `get_state`."""
        moments: dict[int, dict[str, torch.Tensor]] = {}
        for key, value in state.items():
            index, name = key.split(".")
            moments.setdefault(int(index), {})[name] = torch.tensor(value)
        self.adam.load_state_dict(self.adam.state_dict() | {"state": moments})
