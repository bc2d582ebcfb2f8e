"""A candidate generator and a feature group of your own: the demo shop's aisles, which hold 20 ids each."""

import numpy as np

import dglsess
from dglsess.data.store import fresh_path
from dglsess.ranking.registry import register_feature_group, register_generator


def get_aisles(context, items):
    aisles = np.array([int(item.removeprefix("sku-")) // 20 for item in context.item_ids] + [-1])
    return aisles.take(items, mode="clip")  # an index past the catalog is an unknown item


def generate_same_aisle(context):
    last_aisle = get_aisles(context, context.prefixes.item[context.prefixes.last])
    return np.nonzero(last_aisle[:, None] == get_aisles(context, np.arange(len(context.item_ids))))  # prefixes, items


def compute_aisle_features(context, candidates):
    last_aisle = get_aisles(context, context.prefixes.item[context.prefixes.last])
    return {"is_same_aisle": get_aisles(context, candidates.item) == last_aisle[candidates.prefix]}


register_generator("aisle", generate_same_aisle)
register_feature_group("aisle", compute_aisle_features)
log = dglsess.simulate(fresh_path("synthetic", ".csv"), sessions=600)
run = dglsess.train("hicg", dglsess.preprocess(log), epochs=1, generators="aisle", features="aisle")
print(dglsess.Recommender(run).recommend(["sku-0"], k=3, explain=True).explanations)
