"""Candidate generators and feature groups by name. A run stores the names that it was trained with."""

from collections.abc import Callable
from importlib.metadata import entry_points

from dglsess.data.candidates import Candidates
from dglsess.errors import build_unknown_name_error
from dglsess.ranking import content_features, features, generators, reranker_features
from dglsess.ranking.context import RankingContext

type Generator = Callable[[RankingContext], generators.Pairs]
type FeatureGroup = Callable[[RankingContext, Candidates], features.Columns]

_generators: dict[str, Generator] = {
    "prefix": generators.generate_prefix_items,
    "cooccurrence": generators.generate_cooccurring_items,
    "trending": generators.generate_trending_items,
    "context": generators.generate_context_items,
    "similar": content_features.generate_similar_items,
    "category": content_features.generate_category_items,
}
_feature_groups: dict[str, FeatureGroup] = {
    "cooccurrence": features.compute_cooccurrence_features,
    "frequency": features.compute_frequency_features,
    "context": features.compute_context_features,
    "repeat": features.compute_repeat_features,
    "prefix": features.compute_prefix_features,
    "score": features.compute_score_features,
    "content": content_features.compute_content_features,
    "attributes": content_features.compute_attribute_features,
    "item_statistics": reranker_features.compute_item_statistics_features,
    "affinity": reranker_features.compute_affinity_features,
    "similarity": reranker_features.compute_similarity_features,
    "bigram": reranker_features.compute_bigram_features,
}


def register_generator(name: str, generator: Generator) -> None:
    """Add a candidate generator for the rest of this process. The setting `generators` selects it.

    Args:
        name: The name that runs store.
        generator: Returns (prefix indices, catalog indices) for a `RankingContext`. The two arrays broadcast.

    Example:
        >>> register_generator("first-item", lambda context: (np.arange(len(context.prefixes)), 0))  # doctest: +SKIP
    """
    _generators[name] = generator


def register_feature_group(name: str, group: FeatureGroup) -> None:
    """Add a feature group for the rest of this process. The setting `features` selects it.

    Args:
        name: The name that runs store.
        group: Returns a dict of finite columns [candidates] for a `RankingContext` and its `Candidates`.

    Example:
        >>> register_feature_group("parity", lambda _, candidates: {"is_odd": candidates.item % 2})  # doctest: +SKIP
    """
    _feature_groups[name] = group


def get_generator(name: str) -> Generator:
    """Return a registered generator, or one from the entry point group `dglsess.generators`."""
    return _resolve_name(name, _generators, "dglsess.generators", "candidate generator")


def get_feature_group(name: str) -> FeatureGroup:
    """Return a registered feature group, or one from the entry point group `dglsess.features`."""
    return _resolve_name(name, _feature_groups, "dglsess.features", "feature group")


def _resolve_name[T](name: str, registered: dict[str, T], group: str, description: str) -> T:
    if name in registered:
        return registered[name]
    for entry in entry_points(group=group, name=name):
        return entry.load()
    raise build_unknown_name_error(description, name, [*registered, *entry_points(group=group).names])
