"""Ranks, metrics, intervals, slices and comparisons."""

import csv
import dataclasses
import io
import json
import pickle
import tracemalloc
from math import log2
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from helpers import as_text, plain_rows, sessions_text

import dglsess
from dglsess import DglsessError
from dglsess.evaluation import ranks, tables
from dglsess.evaluation.baselines import compute_baseline_ranks
from dglsess.evaluation.metrics import compute_accuracy, compute_intervals
from dglsess.evaluation.report import write_report
from dglsess.evaluation.significance import Estimate
from dglsess.ranking.result import MISS
from dglsess.runs.run import Run
from dglsess_cli.main import main


def test_accuracy_matches_worked_example():
    assert compute_accuracy(np.array([1, 3, 6, MISS]), [5]) == pytest.approx(
        {"hr@5": 0.5, "mrr@5": (1 + 1 / 3) / 4, "ndcg@5": (1 + 1 / log2(4)) / 4}
    )


def test_ties_lose_and_an_unknown_label_is_a_miss_unless_it_repeats(preprocess_text):
    dataset = preprocess_text(sessions_text(["aabc"] * 9 + ["abzzy"]))
    evaluation = dglsess.evaluate(dglsess.train("s-pop", dataset), k=1)
    assert evaluation.rank.tolist() == [3, MISS, 3, MISS]
    assert evaluation.unknown_labels == 2
    assert evaluation.metrics["coverage@1"] == pytest.approx(1 / 3)
    assert {part.name: part.samples for part in evaluation.by_label} == {"repeat": 1, "new": 3}


@pytest.mark.parametrize("exclude_seen", [False, True])
def test_rank_is_exact_beyond_largest_k(run, shop, exclude_seen):
    full = ranks.rank_labels(run.pipeline, shop.sessions, shop.samples("test"), 1000, exclude_seen).rank
    assert ((full > 20) & (full < MISS)).any()
    assert dglsess.evaluate(run, exclude_seen=exclude_seen).rank.tolist() == full.tolist()


def test_rank_is_computed_on_first_access_and_pickled(run):
    evaluation = dglsess.evaluate(run)
    json.dumps(evaluation.describe())
    assert "rank" not in vars(evaluation)
    assert pickle.loads(pickle.dumps(evaluation)).rank.tolist() == evaluation.rank.tolist()


@pytest.mark.parametrize("exclude_seen", [False, True])
def test_baseline_ranks_equal_model_ranks(exclude_seen):
    dataset = dglsess.preprocess(dglsess.simulate("sparse.csv", sessions=400, items=600))
    for name in ("pop", "s-pop"):
        evaluation = dglsess.evaluate(dglsess.train(name, dataset), k=200, exclude_seen=exclude_seen)
        assert evaluation.unknown_labels > 0
        assert evaluation.baselines[name].items() <= evaluation.metrics.items()


def test_exclude_seen_baselines_cover_items_before_model_window(preprocess_text):
    dataset = preprocess_text(sessions_text(np.random.default_rng(0).zipf(1.2, (20, 150)) % 500))
    evaluation = dglsess.evaluate(run := dglsess.train("pop", dataset), exclude_seen=True)
    popularity, samples, expected = run.model.popularity, dataset.samples("test"), []
    for session, length, label in zip(samples.session, samples.length, samples.label, strict=True):
        seen = dataset.sessions.item[dataset.sessions.offsets[session] :][:length]
        allowed = np.setdiff1d(np.arange(len(popularity)), seen)
        expected.append((popularity[allowed] >= popularity[label]).sum() if label in allowed else MISS)
    assert evaluation.rank.tolist() == expected
    assert compute_baseline_ranks(popularity, dataset.sessions, samples, True)["s-pop"].tolist() == expected


def test_exclude_seen_memory_is_independent_of_session_length(preprocess_text):
    peaks = []
    for length in (200, 2000):
        sessions = np.random.default_rng(0).integers(30, size=(20_000 // length, length))
        run = dglsess.train("pop", preprocess_text(sessions_text(sessions)))
        tracemalloc.start()
        dglsess.evaluate(run, exclude_seen=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 2 * peaks[0]


def test_slices_partition_samples(run):
    evaluation = dglsess.evaluate(run)
    for slices in (evaluation.by_length, evaluation.by_label):
        assert sum(part.samples for part in slices) == evaluation.samples
        assert sum(part.samples * part.metrics["hr@20"] for part in slices) == pytest.approx(
            evaluation.samples * evaluation.metrics["hr@20"]
        )
    counts = {part.name: part.samples for part in evaluation.by_prefix}
    assert counts["view only"] + counts["with cart"] == evaluation.samples  # a purchase always follows a cart
    assert 0 < counts["with purchase"] < counts["with cart"]


@pytest.mark.parametrize("sessions", [400, 5000])
def test_intervals_count_sessions_not_samples(sessions):
    hits = (np.arange(sessions) % 2).repeat(10).astype(float)  # a session's ten samples all hit or all miss
    low, high = compute_intervals({"hr": hits}, np.arange(sessions).repeat(10))["hr"]
    assert high - low == pytest.approx(2 * 1.96 * 0.5 / sessions**0.5, rel=0.12)


def test_evaluate_rejects_trained_period(run, shop, shop_log):
    with pytest.raises(DglsessError, match="learned from the valid period"):
        dglsess.evaluate(run, split="valid")
    with pytest.raises(DglsessError, match="learned from the test period"):
        dglsess.evaluate(dglsess.train("pop", shop, all_data=True))
    with pytest.raises(DglsessError, match="learned from the test period"):
        dglsess.evaluate(run, dglsess.preprocess(shop_log, test_days=5))
    with pytest.raises(DglsessError, match="no telling"):
        dglsess.evaluate(run, dglsess.preprocess(shop_log, time="none"))
    early = dglsess.train("rules", shop, refit=False)
    assert early.report.valid == dglsess.evaluate(early, split="valid").metrics


def test_evaluate_reindexes_other_dataset(run, shop_log):
    header, *rows = shop_log.read_text().splitlines()
    recent = [row for row in rows if int(row.split(",")[0][1:]) >= 250]
    Path("recent.csv").write_text("\n".join([header, *recent]))
    other = dglsess.preprocess("recent.csv", context="device")
    assert other.items != run.items[: len(other.items)]
    # Sessions that cross the start of the test period are cut, so only the later samples are the same.
    assert dglsess.evaluate(run, other).rank[-100:].tolist() == dglsess.evaluate(run).rank[-100:].tolist()


def test_compare_pools_seeds_and_pairs_differences(run, shop):
    other_seed = dglsess.train("hicg", shop, epochs=2, batch_size=128, dim=16, seed=1)
    comparison = dglsess.compare([dglsess.train("pop", shop), run, other_seed])
    best, pop = comparison.entries
    assert (best.label, len(best.runs), pop.label) == ("hicg dim=16 epochs=2 batch_size=128", 2, "pop")
    assert best.metrics["hr@20"] == pytest.approx(
        np.mean([dglsess.evaluate(r).metrics["hr@20"] for r in (run, other_seed)])
    )
    assert comparison.against_best(best, "hr@20") is None
    assert comparison.against_best(pop, "hr@20").p < 0.01
    assert best.minus(best, "hr@20").p == 1
    assert pop.metrics["popularity@20"] > best.metrics["popularity@20"]

    assert float(next(csv.DictReader(io.StringIO(tables.format_csv(comparison))))["hr@20"]) == best.metrics["hr@20"]
    assert r"batch\_size=128 & 2 &" in tables.format_latex(comparison)
    assert tables.as_markdown(comparison).count("\n") == 4


def test_compare_on_validation_uses_the_ranks_from_before_the_refit(run):
    assert dglsess.compare([run], split="valid").entries[0].metrics == run.report.valid


def test_compare_refuses_different_test_samples(run, preprocess_text):
    with pytest.raises(DglsessError, match="different test samples"):
        dglsess.compare([run, dglsess.train("pop", preprocess_text(as_text(plain_rows())))])


def test_report_is_self_contained_and_escapes_html(shop_log):
    dataset = dglsess.preprocess(shop_log, "<b>$x^")
    runs = [dglsess.train("pop", dataset, "<i>$\\a$"), dglsess.train("pop", dataset, refit=False)]
    write_report(dglsess.compare(runs), "report.html")
    page = Path("report.html").read_text()
    assert page.count('src="data:image/svg+xml') == page.count("src=") == 2
    assert "&lt;b&gt;" in page and "&lt;i&gt;" in page
    assert "<b>" not in page and "<i>" not in page


def invoke(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def copy_with_seed(run, path, seed, **changes):
    return dataclasses.replace(run, path=Path(path), report=dataclasses.replace(run.report, seed=seed), **changes)


def test_compare_keeps_updates_of_different_parents(shop):
    parents = [dglsess.train("pop", shop, refit=False, seed=seed) for seed in (0, 1)]
    updates = [dglsess.train("pop", shop, start_from=parent) for parent in parents]
    runs = [*updates, copy_with_seed(updates[1], "other-seed", 1)]
    entries = dglsess.compare(runs).entries
    assert sorted(entry.runs for entry in entries) == sorted([str(run.path)] for run in runs)
    assert len({entry.label for entry in entries}) == 3


def test_compare_keeps_runs_with_equal_seed_and_counts_repeated_run_once(run):
    a, b, c = (copy_with_seed(run, path, seed) for path, seed in zip("abc", (0, 0, 1), strict=True))
    for runs in ([a, b, c, a], [c, b, a]):
        assert [entry.runs for entry in dglsess.compare(runs).entries] == [["a", "c"], ["b"]]


def test_source_mismatch_is_reported_and_not_pooled(run, shop):
    copy_with_seed(run, "edited", 1, provenance=dataclasses.replace(run.provenance, source_hash="0" * 16)).save()
    (warning,) = Run.load("edited").warnings
    for command in (["eval", "edited"], ["compare", "edited", run.path]):
        result = invoke(*command, "--data", shop.path, "--json")
        assert json.loads(result.stdout)["warnings"] == [warning]
        assert warning in result.stderr
    assert len(json.loads(result.stdout)["entries"]) == 2


def test_runs_of_other_library_versions_are_not_pooled(run):
    older = dataclasses.replace(run.provenance, versions=run.provenance.versions | {"torch": "1.0.0"})
    assert len(dglsess.compare([run, copy_with_seed(run, "older", 1, provenance=older)]).entries) == 2


def test_compare_on_subsampled_validation_uses_common_samples(shop):
    no_refit, refit = dglsess.train("rules", shop, refit=False), dglsess.train("rules", shop)
    samples = shop.samples("valid").subsample_evenly(101)
    ranking = ranks.rank_labels(no_refit.pipeline, shop.sessions, samples)
    comparison = dglsess.compare(
        [no_refit, dataclasses.replace(refit, valid_ranking=ranking.to_arrays())], split="valid"
    )
    assert comparison.samples == 101
    assert "subsampled" in comparison.notes[0]
    for entry in comparison.entries:
        assert compute_accuracy(ranking.rank, [20]).items() <= entry.metrics.items()


def test_p_value_ignores_argument_order_and_states_single_seed(run, shop):
    other_seed = dglsess.train("hicg", shop, epochs=2, batch_size=128, dim=16, seed=1)
    rules, pop = dglsess.train("rules", shop), dglsess.train("pop", shop)
    runs = [run, other_seed, rules, pop]
    forward, backward = dglsess.compare(runs), dglsess.compare(runs[::-1])
    difference = forward.entry_of(run).minus(forward.entry_of(rules), "mrr@20")
    assert difference.p == backward.entry_of(rules).minus(backward.entry_of(run), "mrr@20").p
    assert difference.covers_seeds
    assert not forward.notes
    assert "p covers the test sample alone" in invoke("compare", run.path, rules.path, "--format", "csv").stderr


@pytest.mark.parametrize(("seed_count", "seed_deviation"), [(3, 0.0), (3, 0.3), (5, 0.1)])
def test_false_positive_rate_is_near_five_percent(seed_count, seed_deviation):
    rng, session = np.random.default_rng(0), np.arange(100).repeat(3)

    def simulate_side(difficulty):
        shared = difficulty + 0.3 * rng.normal(size=100)[session] * (seed_deviation > 0)  # the model's own strengths
        noise = rng.normal(size=(seed_count, len(session))) + seed_deviation * rng.normal(size=(seed_count, 1))
        return Estimate.from_values(list((shared + noise > 0).astype(float)), session)

    difficulties = rng.normal(size=(1500, 100))[:, session]
    p_values = np.array([simulate_side(d).subtract(simulate_side(d)).compute_p_value() for d in difficulties])
    assert 0.025 < (p_values < 0.05).mean() < 0.075


def test_too_few_sessions_give_no_interval_or_p_value(preprocess_text):
    dataset = preprocess_text(sessions_text(np.random.default_rng(0).integers(30, size=(12, 6))))
    runs = [dglsess.train(name, dataset).path for name in ("pop", "rules")]
    described = json.loads(invoke("eval", runs[0], "--json").stdout)
    assert described["intervals"]["hr@20"] is described["by_length"][0]["intervals"]["hr@20"] is None
    assert "–" not in invoke("eval", runs[0], "--by-length", "--plot", "length.svg").stdout

    entries = json.loads(invoke("compare", *runs, "--json").stdout)["entries"]
    difference = entries[1]["against_best"]["mrr@20"]
    assert entries[0]["intervals"]["hr@20"] is difference["p"] is difference["low"] is difference["high"] is None
    for row in csv.DictReader(io.StringIO(invoke("compare", *runs, "--format", "csv").stdout)):
        assert row["mrr@20 low"] == row["mrr@20 p"] == ""
    result = invoke("compare", *runs, "--report", "report.html")
    assert "n/a" in result.stdout and "–" not in result.stdout
    assert "need 10 sessions" in result.stderr and "need 10 sessions" in Path("report.html").read_text()
