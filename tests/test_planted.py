"""On a simulated shop, the network beats a variant that ignores one of the planted effects."""

import pytest

import dglsess

NETWORK = {"neighbors": 0, "dim": 32, "epochs": 4, "batch_size": 256, "refit": False}


@pytest.fixture(scope="module")
def full_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("planted")
    log = dglsess.simulate(directory / "log.csv", sessions=4000, items=100)
    return dglsess.train(
        "hicg", dglsess.preprocess(log, directory / "data", context="device"), directory / "run", **NETWORK
    )


@pytest.mark.parametrize("effect", ["behaviors", "input_context", "interval"])
def test_full_model_beats_ablation(effect, full_run):
    ablation = dglsess.train("hicg", full_run.dataset(), **NETWORK, **{effect: False})
    comparison = dglsess.compare([full_run, ablation])
    assert comparison.entry_of(full_run).minus(comparison.entry_of(ablation), "mrr@20").low > 0
