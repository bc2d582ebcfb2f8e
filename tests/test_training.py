"""Settings, repeatability, resuming, updating, several processes and devices."""

import errno
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import START, as_text, plain_rows, sessions_text

import dglsess
from dglsess import DglsessError, Recommender, Run
from dglsess.models import registry
from dglsess.training import optimizer, trainer

SMALL = {"epochs": 2, "batch_size": 128, "dim": 16}  # as the `run` fixture has them
SMALL_FLAGS = ["--epochs", "2", "--batch-size", "128", "--set", "dim=16"]


def have_equal_state(first_run, second_run):
    first, second = first_run.pipeline.get_state(), second_run.pipeline.get_state()
    return first.keys() == second.keys() and all(np.array_equal(first[key], second[key]) for key in first)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dropuot": 0.1}, "Did you mean 'dropout'"),
        ({"dropout": 2}, "from 0 to 0.95"),
        ({"dim": "1.5"}, "whole number"),
        ({"crossing": "maybe"}, "true or false"),
        ({"schedule": "cosine"}, "cycle, constant, step"),
        ({"recipe": "fastest"}, "default, best, paper"),
        ({"device": "cuda:99"}, "no device"),
        ({"learning_rate": 1e30, "cosine": 0}, "loss became"),
    ],
)
def test_invalid_settings_are_rejected(shop, options, message):
    with pytest.raises(DglsessError, match=message):
        dglsess.train("hicg", shop, **options)
    assert not list(Path().glob("runs/*"))


def test_seed_determines_state(run, shop):
    assert have_equal_state(dglsess.train("hicg", shop, **SMALL), run)
    assert not have_equal_state(dglsess.train("hicg", shop, seed=1, **SMALL), run)


def test_state_is_independent_of_test_period(preprocess_text):
    older = np.random.default_rng(0).integers(30, size=(180, 4)).tolist()
    one, other = (preprocess_text(sessions_text(older + [test] * 20)) for test in ([1, 2], [99, 3, 98]))
    assert have_equal_state(dglsess.train("hicg", one, **SMALL), dglsess.train("hicg", other, **SMALL))


def test_early_stopping_restores_best_epoch(shop):
    run = dglsess.train("stamp", shop, recipe="paper", refit=False, learning_rate=0.05)
    scores = [epoch["hr@20"] + epoch["mrr@20"] for epoch in run.report.history]
    assert len(scores) == run.report.epochs + 2 == np.argmax(scores) + 3
    assert run.report.valid["hr@20"] + run.report.valid["mrr@20"] == max(scores)


def build_interrupting_progress(task, after):
    calls = iter(range(after, -1, -1))

    def progress(name, done, total):
        if name == task and not next(calls):
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize(
    ("task", "after"), [("train", 0), ("train", 17), ("fit mixer", 3), ("train holdout", 2), ("refit", 3)]
)
def test_resume_is_exact(run, shop, task, after):
    with pytest.raises(KeyboardInterrupt):
        dglsess.train("hicg", shop, checkpoint_seconds=0, progress=build_interrupting_progress(task, after), **SMALL)
    assert not Path("runs/hicg").exists()
    resumed = dglsess.train("hicg", shop, resume=True, **SMALL)
    assert have_equal_state(resumed, run)
    assert resumed.report.valid == run.report.valid
    assert [path.name for path in Path("runs").iterdir()] == ["hicg"]


@pytest.mark.parametrize("exists_at_start", [True, False])
def test_checkpoint_is_inside_existing_output_and_sibling_is_still_found(run, shop, exists_at_start):
    if exists_at_start:
        Path("volume/lost+found").mkdir(parents=True)
    with pytest.raises(KeyboardInterrupt):
        dglsess.train(
            "hicg", shop, "volume", checkpoint_seconds=0, progress=build_interrupting_progress("train", 3), **SMALL
        )
    expected = "volume/dglsess.checkpoint" if exists_at_start else "volume.checkpoint"
    assert [path for path in Path().rglob("*") if path.is_file()] == [Path(expected)]
    Path("volume").mkdir(exist_ok=True)
    with pytest.raises(DglsessError, match="seed 0, not 5"):
        dglsess.train("hicg", shop, "volume", resume=True, seed=5, **SMALL)
    assert have_equal_state(dglsess.train("hicg", shop, "volume", resume=True, **SMALL), run)
    assert not list(Path().rglob("*checkpoint*"))


def test_resume_without_output_skips_running_training(shop):
    def resume_concurrently(*_):
        dglsess.train("hicg", shop, resume=True, **SMALL)

    with pytest.raises(DglsessError, match="no interrupted training"):
        dglsess.train("hicg", shop, progress=resume_concurrently, **SMALL)


def test_full_disk_preserves_last_checkpoint(shop, monkeypatch):
    options, writes = {"recipe": "paper", "dim": 16, "epochs": 3, "batch_size": 256}, iter(range(12, -1, -1))

    def write_until_disk_full(path, content):
        with path.open("wb") as file:
            file.write(content if (remaining_writes := next(writes)) else content[:100])
        if not remaining_writes:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "write_bytes", write_until_disk_full)
        dglsess.train("hicg-cl", shop, "out", checkpoint_seconds=0, **options)
    with pytest.raises(DglsessError, match="unfinished training"):
        dglsess.train("hicg-cl", shop, "out", **options)
    with pytest.raises(DglsessError, match="seed 0, not 5"):
        dglsess.train("hicg-cl", shop, "out", resume=True, seed=5, **options)
    assert have_equal_state(
        dglsess.train("hicg-cl", shop, "out", resume=True, **options), dglsess.train("hicg-cl", shop, **options)
    )


def test_update_extends_catalog_and_retains_patterns(preprocess_text):
    rng = np.random.default_rng(0)
    old, new = (
        [[f"{group}{(i + step) % 40}" for step in range(3)] for i in rng.integers(40, size=n)]
        for group, n in (("a", 900), ("b", 300))
    )
    first = dglsess.train("hicg", preprocess_text(sessions_text(old)), all_data=True, **SMALL)
    newer = preprocess_text(sessions_text(new))
    updated = dglsess.train("hicg", newer, start_from=first.path)
    assert updated.items[:40] == first.items
    assert len(updated.items) == 80
    assert Recommender(updated).recommend(["a6", "a7"], k=1).items == ["a8"]
    assert Recommender(updated).recommend(["b6", "b7"], k=1).items == ["b8"]
    assert dglsess.evaluate(updated.path).metrics["hr@5"] > 0.9
    with pytest.raises(DglsessError, match="nothing new"):
        dglsess.train("hicg", newer, start_from=updated)
    with pytest.raises(DglsessError, match="cannot change the setting dim"):
        dglsess.train("hicg", newer, start_from=first, dim=8)


def test_update_retains_trained_sessions_of_parent(preprocess_text):
    sessions = np.random.default_rng(0).integers(500, size=(200, 3)).tolist()
    parent = dglsess.train("rules", preprocess_text(sessions_text(sessions)), all_data=True)
    reordered = preprocess_text(sessions_text([[1, 2]] * 300 + sessions[150:]))
    with pytest.raises(DglsessError, match="learned from the test period"):
        dglsess.evaluate(dglsess.train("rules", reordered, start_from=parent))


def test_future_outlier_session_does_not_block_update(preprocess_text):
    outlier = [["outlier", item, "view", START + 200 * 86400] for item in "ab"]
    parent = dglsess.train("pop", preprocess_text(as_text(plain_rows(30) + outlier)), all_data=True)
    newer = preprocess_text(as_text(plain_rows(60)[40:] + outlier))
    assert (
        parent.learned.find_trained(newer.reindex(parent.schema, parent.items))[:50].tolist()
        == [True] * 20 + [False] * 30
    )
    assert dglsess.train("pop", newer, start_from=parent, all_data=True).model.popularity.sum() > 190


def start_processes(shop, *flags, second_arguments=None):
    """Start two ranks in torchrun's environment. `second_arguments` replaces the dataset's path on rank 1."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {
        "WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    command = [sys.executable, "-m", "dglsess_cli", "train", "hicg", *SMALL_FLAGS, *flags]
    return [
        subprocess.Popen(
            [*command, *arguments], env=os.environ | shared | {"RANK": str(rank)}, stderr=subprocess.PIPE, text=True
        )
        for rank, arguments in enumerate([[shop.path], second_arguments or [shop.path]])
    ]


def wait_for_success(processes):
    errors = [process.communicate(timeout=120)[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], errors


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_match_one_and_resume_after_kill(run, shop):
    wait_for_success(start_processes(shop, "-o", "uninterrupted"))
    uninterrupted = Run.load("uninterrupted")
    assert uninterrupted.report.valid["hr@20"] == pytest.approx(run.report.valid["hr@20"], abs=0.04)
    assert uninterrupted.report.history[-1]["loss"] == pytest.approx(run.report.history[-1]["loss"], rel=0.02)

    writer, worker = start_processes(shop, "-o", "killed", "--checkpoint-seconds", "0")
    saved = Path("killed.checkpoint")
    while writer.poll() is None and not (saved.exists() and saved.stat().st_size):
        time.sleep(0.01)
    worker.kill()
    worker.communicate()
    assert "Another training process has stopped" in writer.communicate(timeout=60)[1]
    wait_for_success(start_processes(shop, "-o", "killed", "--resume"))
    assert have_equal_state(Run.load("killed"), uninterrupted)


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
@pytest.mark.parametrize("key", ["dataset", "dropout"])
def test_ranks_with_different_dataset_or_setting_are_rejected(shop, preprocess_text, key):
    arguments = (
        [preprocess_text(as_text(plain_rows())).path] if key == "dataset" else [shop.path, "--set", "dropout=0.3"]
    )
    for process in start_processes(shop, second_arguments=arguments):
        assert f"Rank 1 has {key}" in process.communicate(timeout=120)[1]
        assert process.returncode == 1
    assert not list(Path().glob("runs/*"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_run_loads_on_either_device(run, shop):
    for path in (run.path, dglsess.train("hicg", shop, device="cuda", **SMALL).path):
        on_cpu, on_gpu = (dglsess.evaluate(path, device=device).metrics for device in ("cpu", "cuda"))
        assert on_gpu == pytest.approx(on_cpu, abs=0.01)
        assert on_gpu["hr@20"] == pytest.approx(dglsess.evaluate(run).metrics["hr@20"], abs=0.05)


@pytest.mark.parametrize(
    ("schedule", "scores", "best"),
    [("constant", [0.1, 0.3, 0.2, 0.3], 2), ("step", [0.3, 0.2, 0.1, 0.4, 0.2, 0.1], 4), ("step", [4, 3, 2, 1], 1)],
)
def test_early_stopping_waits_for_first_decay(shop, monkeypatch, schedule, scores, best):
    def train(scores, **settings):
        scripted = iter(scores)
        monkeypatch.setattr(trainer, "compute_accuracy", lambda *_: {"hr@20": next(scripted), "mrr@20": 0})
        options = {"recipe": "paper", "refit": False, "dim": 8, "batch_size": 512, "schedule": schedule}
        return dglsess.train("sr-gnn", shop, **options, **settings)

    stopped = train(scores)
    assert (len(stopped.report.history), stopped.report.epochs) == (len(scores), best)
    assert have_equal_state(stopped, train(range(best), epochs=best))


def test_identity_initialization_lowers_first_epoch_loss(shop):
    identity, plain = (
        dglsess.train("hicg", shop, recipe="paper", refit=False, epochs=1, **start) for start in ({}, {"gain": 0})
    )
    assert identity.report.history[0]["loss"] < plain.report.history[0]["loss"] - 0.1


def test_refit_under_adam_preserves_absent_items(preprocess_text):
    rare = [[f"rare{i}", f"rare{i + 1}"] for i in range(0, 2000, 2)]
    usual = [[f"usual{i % 7}", f"usual{(i + 1) % 7}"] for i in range(1500)]
    rows = (f"{number},{item}\n" for number, items in enumerate(rare + usual) for item in items)
    dataset = preprocess_text("session,item\n" + "".join(rows))
    options = {"recipe": "paper", "epochs": 2, "dim": 8, "batch_size": 32}
    before, after = (
        dglsess.train("sr-gnn", dataset, refit=refit, **options).model.item_vectors() for refit in (False, True)
    )
    is_rare = torch.tensor([item.startswith("rare") for item in dataset.items])
    moved = (after - before).norm(dim=1)
    assert moved[is_rare].median() < 0.25 * moved[~is_rare].median()


def test_nonfinite_weight_stops_training_although_loss_is_finite(shop, monkeypatch):
    class UnusedWeight(registry.get_model_class("stamp")):
        def __init__(self, config, schema):
            super().__init__(config, schema)
            self.unused = torch.nn.Parameter(torch.zeros(1))

    def apply_and_overflow(self, rate_factor):
        apply_gradients(self, rate_factor)
        next(each for each in self.dense_parameters if each.shape == (1,)).data.fill_(torch.inf)

    apply_gradients = optimizer.Optimizer.apply_gradients
    monkeypatch.setattr(optimizer.Optimizer, "apply_gradients", apply_and_overflow)
    monkeypatch.setitem(registry._registered, "unused", UnusedWeight)
    with pytest.raises(DglsessError, match="'unused' is not finite after epoch 1"):
        dglsess.train("unused", shop, **SMALL)
    assert not list(Path().glob("runs/*"))


def test_nan_counts_stop_training(shop, monkeypatch):
    class NanCounts(registry.get_model_class("pop")):
        def count(self, history, since):
            self.ratios = np.array([np.nan])

    monkeypatch.setitem(registry._registered, "nan", NanCounts)
    with pytest.raises(DglsessError, match="'ratios' has NaN"):
        dglsess.train("nan", shop)


def test_variant_is_selected_once_on_unseen_samples(shop, monkeypatch):
    scores = []

    class Selecting(registry.get_model_class("pop")):
        def select_variant(self, validate):
            scores.append(validate())

    monkeypatch.setitem(registry._registered, "selecting", Selecting)
    parent = dglsess.train("selecting", shop)
    unrefitted = dglsess.evaluate(dglsess.train("pop", shop, refit=False), split="valid").metrics
    assert scores == [parent.report.valid["hr@20"] + parent.report.valid["mrr@20"]]
    assert scores == [pytest.approx(unrefitted["hr@20"] + unrefitted["mrr@20"])]
    assert not dglsess.train("selecting", shop, start_from=parent, all_data=True).report.valid
    assert len(scores) == 1


def test_mixer_learns_from_counts_without_label_leak(preprocess_text):
    """Only the counts know each item's successor, and only half of the labels are that successor.

    Counts that include the holdout also contain its random labels, which the mixer would then predict.
    """
    rng = np.random.default_rng(0)
    successor, first = rng.permutation(300), rng.integers(300, size=4000)
    second = np.where(rng.random(4000) < 0.5, successor[first], rng.integers(300, size=4000))
    dataset = preprocess_text(sessions_text(np.column_stack([first, second]).tolist()))
    losses, fit_rescorers = [], trainer.fit_rescorers

    def fit_and_record_loss(pipeline, sessions, holdout, rng, progress):
        fit_rescorers(pipeline, sessions, holdout, rng, progress)
        for samples in (holdout, dataset.samples("test")):
            prefixes = pipeline.model.build_prefixes(sessions, samples)
            batch = pipeline.build_rescorer_batch(pipeline.rescorers[0], prefixes, samples.label)
            losses.append(pipeline.rescorers[0].compute_loss(batch).item())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "fit_rescorers", fit_and_record_loss)
        run = dglsess.train("stamp", dataset, refit=False, epochs=1, dim=2, learning_rate=0, item_rate=0)
    assert dglsess.evaluate(run).metrics["hr@5"] > 0.4  # chance is 0.02
    holdout_loss, test_loss = losses
    assert holdout_loss == pytest.approx(test_loss, abs=0.6)
