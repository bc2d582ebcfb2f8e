"""From your own log to recommendations.

python examples/own_log.py [events.csv]

Without a file it uses a small synthetic shop.
"""

import sys

import dglsess
from dglsess.data.store import fresh_path

log = sys.argv[1] if len(sys.argv) > 1 else dglsess.simulate(fresh_path("synthetic", ".csv"), sessions=1000)

dataset = dglsess.preprocess(log)  # name columns where they are unusual: item="sku", context=["device"], ...
run = dglsess.train("hicg", dataset)

evaluation = dglsess.evaluate(run)
print(f"{log}: HR@20 {evaluation.metrics['hr@20']:.1%}; S-POP has {evaluation.baselines['s-pop']['hr@20']:.1%}")

session = dataset.items[:2]  # the shop's own ids; (item, behavior) pairs work too
answer = dglsess.Recommender.load(run.path).recommend(session, k=5, exclude_seen=True)
print(f"After {session}: {answer.items}")
