"""Session recommenders on heterogeneous graphs: from a raw event log to a served model."""

import importlib
from typing import TYPE_CHECKING, Any

from dglsess.errors import DglsessError
from dglsess.version import __version__ as __version__

if TYPE_CHECKING:
    from dglsess.api import compare, evaluate, info, preprocess, train
    from dglsess.data.dataset import Dataset
    from dglsess.preprocessing.simulate import simulate
    from dglsess.recommender import Event, Recommendation, Recommender
    from dglsess.runs.run import Run

__all__ = [
    "Dataset",
    "DglsessError",
    "Event",
    "Recommendation",
    "Recommender",
    "Run",
    "compare",
    "evaluate",
    "info",
    "preprocess",
    "simulate",
    "train",
]

# Names resolve on first use, so that `dglsess --help` and `preprocess` never wait for torch.
_HOMES = {
    "api": ("compare", "evaluate", "info", "preprocess", "train"),
    "data.dataset": ("Dataset",),
    "preprocessing.simulate": ("simulate",),
    "recommender": ("Event", "Recommendation", "Recommender"),
    "runs.run": ("Run",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"dglsess.{module}"), name)
    raise AttributeError(f"module 'dglsess' has no attribute {name!r}")
