"""Model names. Another package adds its own through the entry point group `dglsess.models`."""

import dataclasses
import pkgutil
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

from dglsess.errors import build_unknown_name_error
from dglsess.models.config import RECIPES

if TYPE_CHECKING:
    from dglsess.models.base import Model

_BUILT_IN = {
    "hicg": "hicg:HICG",
    "hicg-cl": "hicg_cl:HICGCL",
    "ca-ggnn": "ca_ggnn:CAGGNN",
    "pop": "pop:Pop",
    "s-pop": "pop:SessionPop",
    "item-knn": "item_knn:ItemKNN",
    "rules": "rules:Rules",
    "vstan": "vstan:VSTAN",
    "bpr-mf": "bpr_mf:BPRMF",
    "fpmc": "fpmc:FPMC",
    "gru4rec": "gru4rec:GRU4Rec",
    "narm": "narm:NARM",
    "stamp": "stamp:STAMP",
    "sr-gnn": "sr_gnn:SRGNN",
    "tagnn": "tagnn:TAGNN",
    "dgtn": "dgtn:DGTN",
    "mcprn": "mcprn:MCPRN",
    "mgnn-spred": "mgnn_spred:MGNNSPred",
}
_registered: dict[str, type["Model"]] = {}


def register(name: str, model: type["Model"]) -> None:
    """Add a model for the rest of this process.

    Args:
        name: What `dglsess.train` calls it. It takes precedence over a built-in model of that name.
        model: A subclass of `NeuralModel` or `CountingModel`.

    Example:
        >>> register("decayed-mean", DecayedMean)  # doctest: +SKIP
    """
    _registered[name] = model


def list_model_names() -> list[str]:
    """Return the names of the built-in, registered and installed models, in that order."""
    return list(dict.fromkeys([*_BUILT_IN, *_registered, *sorted(entry_points(group="dglsess.models").names)]))


def get_model_class(name: str) -> type["Model"]:
    """Return the class of the model `name`, importing it if necessary.

    Raises:
        DglsessError: No model has that name.

    Example:
        >>> get_model_class("hicg").__name__
        'HICG'
    """
    if name in _registered:
        return _registered[name]
    if name in _BUILT_IN:
        return pkgutil.resolve_name(f"dglsess.models.{_BUILT_IN[name]}")
    for entry in entry_points(group="dglsess.models", name=name):
        return entry.load()
    raise build_unknown_name_error("model", name, list_model_names())


def describe_model(name: str) -> dict[str, Any]:
    """Return what `dglsess models` shows of the model `name`: its summary, inputs, settings and recipes.

    Raises:
        DglsessError: No model has that name.
    """
    model_class = get_model_class(name)
    return {
        "name": name,
        "summary": (model_class.__doc__ or "").strip().split("\n")[0],
        "uses": sorted(model_class.uses(model_class.defaults)),
        "settings": {field.name: field.metadata.get("about", "") for field in dataclasses.fields(model_class.defaults)},
        "recipes": {recipe: dataclasses.asdict(model_class.configure(recipe)) for recipe in RECIPES},
    }
