"""The one graph builder (HICG, section 3.2.3), vectorized over a batch."""

import numpy as np
import torch

from dglsess.data.prefixes import Prefixes
from dglsess.data.ragged import pack_pairs, unpack_pairs
from dglsess.graph.backend import DGLGraph, dgl
from dglsess.graph.relations import NODE, Relations


def build_graph(prefixes: Prefixes, relations: Relations) -> DGLGraph:
    """Return the heterograph of one prefix, or for several what `dgl.batch` makes of the single ones.

    Args:
        prefixes: The graph's nodes are `prefixes.nodes`, and `ndata["item"]` holds their items.
        relations: The edge types.

    Example:
        >>> from dglsess.data.schema import Schema
        >>> prefixes = Prefixes(np.array([0, 3]), np.array([5, 2, 5]), *np.zeros((3, 3), int), item_count=9)
        >>> graph = build_graph(prefixes, Relations.of(Schema(["view"], "view", "view")))
        >>> graph.ndata["item"].tolist(), graph.num_edges()
        ([2, 5], 2)
    """
    nodes = prefixes.nodes
    before, after = _find_linked_events(prefixes, relations)
    relation = relations.behavior_to_relation[prefixes.behavior[after]]
    pairs = pack_pairs(nodes.of_event[before], nodes.of_event[after])

    edges, edge_counts = {}, {}
    for index, etype in enumerate(relations.canonical):
        source, destination = unpack_pairs(_sort_distinct(pairs[relation == index]))
        edges[etype] = torch.from_numpy(source), torch.from_numpy(destination)
        edge_counts[etype] = torch.from_numpy(np.bincount(nodes.owner[source], minlength=len(prefixes)))

    graph = dgl.heterograph(edges, {NODE: len(nodes)}, idtype=torch.int64)
    graph.set_batch_num_nodes({NODE: torch.from_numpy(np.bincount(nodes.owner))})
    graph.set_batch_num_edges(edge_counts)
    graph.ndata["item"] = torch.from_numpy(nodes.item)
    return graph


def _find_linked_events(prefixes: Prefixes, relations: Relations) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of events that an edge joins. The later event's behavior decides the relation."""
    in_chain = prefixes.behavior == relations.chain
    chain, others = in_chain.nonzero()[0], (~in_chain).nonzero()[0]
    if relations.crossing:
        # An event of another behavior gets an edge from every chain event since the previous such event.
        following = others.searchsorted(chain)
        has_following = following < len(others)
        sources, destinations = chain[has_following], others[following[has_following]]
    else:
        sources, destinations = others[:-1], others[1:]
    before = np.concatenate([chain[:-1], sources])
    after = np.concatenate([chain[1:], destinations])
    is_same_prefix = prefixes.owner[before] == prefixes.owner[after]
    return before[is_same_prefix], after[is_same_prefix]


def _sort_distinct(keys: np.ndarray) -> np.ndarray:
    """Return the sorted distinct keys. `np.unique` hashes first, which is several times slower at this size."""
    keys.sort()
    return keys[np.append(True, keys[1:] != keys[:-1])] if len(keys) else keys
