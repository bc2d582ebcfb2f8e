"""Build, print and draw one session's heterograph."""

from dglsess.graph.drawing import SessionGraph

events = ["phone", "case", "phone", ("phone", "cart"), "earbuds", "charger", ("phone", "purchase"), "laptop"]
session = SessionGraph.of_events(events)

graph = session.graph  # a dgl.heterograph
print(graph)
for etype in graph.canonical_etypes:
    sources, destinations = graph.edges(etype=etype)
    print(etype, [f"{session.items[a]} -> {session.items[b]}" for a, b in zip(sources, destinations, strict=True)])

print("Edges into each item:", dict(session.to_networkx().in_degree()))
session.draw().savefig("session.png")
print("Wrote session.png")
