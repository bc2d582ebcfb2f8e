"""The edge types of a session graph, made from a log's behaviors."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from dglsess.data.schema import Schema

NODE = "item"
OTHERS = "others"


@dataclass(frozen=True)
class Relations:
    """One relation for each behavior crossing, in DGL's canonical (sorted) order."""

    names: list[str]
    behavior_to_relation: np.ndarray  # [behaviors] the relation that an event of each behavior reads
    chain: int  # the behavior whose events chain the graph: HICG's τ
    crossing: bool

    @classmethod
    def of(cls, schema: Schema, crossing: bool = True) -> Self:
        """Return the relations of a dataset.

        Args:
            schema: Its behaviors, one of which is the chain.
            crossing: A relation for each behavior. Otherwise all but the chain share the relation `others`.

        Example:
            >>> Relations.of(Schema(["view", "cart"], "view", "view")).names
            ['view_to_cart', 'view_to_view']
        """
        identifiers = _make_identifiers(schema.behaviors)
        chain = schema.chain_code
        names = [
            f"{identifiers[chain]}_to_{identifier}" if crossing or behavior == chain else OTHERS
            for behavior, identifier in enumerate(identifiers)
        ]
        ordered = sorted(set(names))
        return cls(ordered, np.array([ordered.index(name) for name in names]), chain, crossing)

    @property
    def canonical(self) -> list[tuple[str, str, str]]:
        """DGL's canonical edge type of each relation."""
        return [(NODE, name, NODE) for name in self.names]


def _make_identifiers(behaviors: list[str]) -> list[str]:
    """Return behavior names that can be keys of a torch module: no dots, and still distinct."""
    identifiers = [re.sub(r"\W", "_", behavior) for behavior in behaviors]
    return (
        identifiers
        if len(set(identifiers)) == len(identifiers)
        else [f"{identifier}_{i}" for i, identifier in enumerate(identifiers)]
    )
