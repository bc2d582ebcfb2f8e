"""HICG-CL's union graph, built from single session graphs with `dgl.batch`."""

import numpy as np

from dglsess.data.options import Reading
from dglsess.data.prefixes import Prefixes
from dglsess.data.requests import Coder
from dglsess.data.schema import Schema
from dglsess.graph.backend import dgl
from dglsess.graph.builder import build_graph
from dglsess.graph.relations import Relations
from dglsess.graph.union import union_graph

items = ["phone", "case", "earbuds", "tent", "stove", "kettle", "novel"]
sessions = [
    ["phone", "case", ("case", "cart")],
    ["earbuds", "phone"],
    ["tent", "stove"],
    ["kettle", "stove"],
    ["novel"],
]

schema = Schema(behaviors=["view", "cart"], target="view", chain="view")
coder, relations = Coder(schema, Reading(), items), Relations.of(schema)
graphs = [build_graph(Prefixes.of(coder.sessions([coder.code(events)])), relations) for events in sessions]

batch = dgl.batch(graphs)  # a disjoint union: an item has a node in each session that holds it
union = union_graph(batch)  # merged by item, then split into connected components
print(f"{batch.num_nodes()} nodes in {batch.batch_size} sessions merge into {len(union.item)}.")
for component in np.unique(union.component):
    print(f"Component {component}:", [items[item] for item in union.item[union.component == component]])
