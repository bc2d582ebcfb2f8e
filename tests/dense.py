"""The papers' equations, one session at a time with dense matrices. Slow, and shares no code with the models."""

import itertools
import math
import statistics

import networkx as nx
import torch
from helpers import build_reference_edges
from torch import sigmoid, tanh
from torch.nn.functional import cosine_similarity

RELATIONS = {0: "view_to_view", 1: "view_to_cart", 2: "view_to_buy", "others": "others"}


def average_neighbors(items, edges, states):
    """[items, 2 dim] A h, with A the in- and out-adjacency matrices, each normalized by degree."""
    adjacency = torch.tensor([[float((a, b) in edges) for b in items] for a in items], dtype=torch.float64)
    return torch.cat([a / a.sum(1, keepdim=True).clamp(min=1) @ states for a in (adjacency.T, adjacency)], dim=1)


def apply_gated_step(weights, means, h, matrix_m, matrix_t, context_vector=0):
    """HICG's Eq. 2–6 for one node. CA-GGNN chooses the two matrices and the vector by context."""
    (w_z, u_z), (w_r, u_r) = weights("update.weight").chunk(2, 1), weights("reset.weight").chunk(2, 1)
    a = weights("message.weight") @ means + weights("message.bias")
    z = sigmoid(w_z @ a + u_z @ h + context_vector)
    r = sigmoid(w_r @ a + u_r @ h)
    return (1 - z) * h + z * tanh(matrix_m @ a + matrix_t @ (r * h))


def compute_hicg_scores(model, events):
    w, config = dict(model.named_parameters()), model.config
    events = events if config.behaviors else [(item, 0) for item, _ in events]
    table, items = w["items.weight"][:-1], sorted({item for item, _ in events})
    edges = build_reference_edges(events, config.crossing)

    pooled = {}
    for behavior in {behavior for _, behavior in events}:
        relation = behavior if config.crossing or behavior == 0 else "others"

        def get_weight(name, relation=relation):
            return w[f"conv.conv.mods.{RELATIONS[relation]}.{name}"]

        states = table[items]
        for _ in range(config.steps):
            matrices = get_weight("from_message.linear.weight"), get_weight("from_state.linear.weight")
            means = average_neighbors(items, edges[relation], states)
            states = torch.stack(
                [apply_gated_step(get_weight, m, h, *matrices) for m, h in zip(means, states, strict=True)]
            )
        h = torch.stack([states[items.index(item)] for item, b in events if b == behavior])
        if config.intra:
            bilinear = w["attention.keys.weight"].split(config.dim)[behavior].T
            pooled[behavior] = (table[events[-1][0]] @ bilinear @ h.T).softmax(0) @ h  # Eq. 7–8
        else:
            pooled[behavior] = h.mean(0)

    p = pooled.pop(0, torch.zeros(config.dim, dtype=torch.float64))
    if not pooled:
        return table @ p
    q = torch.stack(list(pooled.values()))
    if config.inter:
        inter = {name.removeprefix("attention.inter."): value for name, value in w.items()}
        projected = inter["interest_projection.weight"] @ p + inter["interest_projection.bias"]
        scores = [
            inter["score.weight"][0] @ sigmoid(projected + inter["behavior_projections"][b - 1] @ pooled[b])
            for b in pooled
        ]
        p = p + torch.stack(scores).softmax(0) @ q  # Eq. 9–10
    return table @ p - table @ w["attention.suppression.weight"] @ q.sum(0)  # Eq. 11


def bin_intervals(times):
    dwell = [later - earlier for earlier, later in itertools.pairwise(times)]
    deviation = statistics.pstdev(dwell) if dwell else 0
    scores = [(d - statistics.mean(dwell)) / deviation if deviation else 0 for d in dwell]
    return [int(10 / (1 + math.exp(-score))) for score in scores] + [10]


def compute_session_states(model, events, times, contexts):
    """[events, dim] under CA-GGNN's cell, which without context is SR-GNN's."""
    w, sequence = dict(model.named_parameters()), [item for item, _ in events]
    items = sorted(set(sequence))

    def get_weight(name):
        return w.get(f"conv.conv.mods.view_to_view.{name}")

    states = w["items.weight"][items]
    means = average_neighbors(items, set(itertools.pairwise(sequence)), states)
    updated = {}
    for item, mean, h in zip(items, means, states, strict=True):
        latest = max(t for t, other in enumerate(sequence) if other == item)
        matrix_m, matrix_t, vector = get_weight("from_message.linear.weight"), get_weight("from_state.linear.weight"), 0
        if matrix_m is None:
            weekday, device = contexts[latest]
            joint = 1 + (weekday - 1) * 3 + (device - 1) if weekday and device else 0
            matrix_m, vector = get_weight("from_message.matrices")[joint], get_weight("from_message.vectors")[joint]
        if matrix_t is None:
            matrix_t = get_weight("from_state.matrices")[1 + bin_intervals(times)[latest]]
        updated[item] = apply_gated_step(get_weight, mean, h, matrix_m, matrix_t, vector)
    return torch.stack([updated[item] for item in sequence])


def compute_hybrid_scores(model, h):
    """SR-GNN's readout, with TAGNN's target attention if the model has it."""
    w = {name.removeprefix("readout.").removeprefix("attention."): value for name, value in model.named_parameters()}
    hidden = h @ w["state_projection.weight"].T + w["state_projection.bias"] + w["query_projection.weight"] @ h[-1]
    alpha = sigmoid(hidden) @ w["score.weight"][0]
    query = w["combine.weight"] @ torch.cat([alpha @ h, h[-1]])
    if "key.weight" not in w:
        return w["items.weight"][:-1] @ query
    targets = [w["value.weight"] @ ((v @ w["key.weight"] @ h.T).softmax(0) @ h) for v in w["items.weight"][:-1]]
    return (w["items.weight"][:-1] * (query + torch.stack(targets))).sum(1)


def compute_contrastive_loss(model, lists, positives, drawn):
    """Eq. 14 for one group, given each item's positive and the items drawn as negatives."""
    table, config, network = model.items.weight, model.config, nx.Graph()
    for events in lists:
        network.add_edges_from(edge for edges in build_reference_edges(events).values() for edge in edges)

    def compute_similarity(a, b):
        return (cosine_similarity(table[a], table[b], dim=0) / config.cl_temperature).exp()

    losses = []
    for component in (c for c in nx.connected_components(network) if len(c) > 1):
        negatives = [item for item in drawn if item not in component]
        terms = [
            -(
                compute_similarity(x, positives[x])
                / sum(compute_similarity(x, other) for other in [positives[x], *negatives])
            ).log()
            for x in component
        ]
        losses.append(sum(terms) / len(component))
    return sum(losses) / (max(len(losses), 1) if config.cl_mean else 1)
