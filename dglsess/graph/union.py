"""HICG-CL's union graph (section 3.3): session graphs joined wherever they share an item."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dglsess.data.ragged import get_segment_ids, pack_pairs, unpack_pairs
from dglsess.graph.backend import DGLGraph


@dataclass(frozen=True)
class Union:
    """The merged nodes of each group of sessions, ordered by group and item."""

    group: np.ndarray  # [merged nodes]
    item: np.ndarray  # [merged nodes]
    component: np.ndarray  # [merged nodes] no component spans two groups
    node: np.ndarray  # [merged nodes] one of the graph's nodes that was merged into each


def union_graph(graph: DGLGraph, group_size: int = 100) -> Union:
    """Merge a batched graph's nodes by item, and find the connected components.

    Args:
        graph: From `build_graph`, or `dgl.batch` of its results.
        group_size: The number of consecutive sessions that are merged together.

    Example:
        >>> union = union_graph(dgl.batch(graphs))  # doctest: +SKIP
        >>> union.item[union.component == 0]  # doctest: +SKIP
    """
    group = get_segment_ids(graph.batch_num_nodes().numpy()) // group_size
    key, node, merged = np.unique(
        pack_pairs(group, graph.ndata["item"].numpy()), return_index=True, return_inverse=True
    )
    ends = [[end.numpy() for end in graph.edges(etype=etype)] for etype in graph.canonical_etypes]
    source, destination = merged[np.concatenate(ends, axis=1)]
    adjacency = coo_array((np.ones(len(source), dtype=bool), (source, destination)), shape=(len(key),) * 2)
    _, component = connected_components(adjacency, directed=False)
    return Union(*unpack_pairs(key), component.astype(np.int64), node)
