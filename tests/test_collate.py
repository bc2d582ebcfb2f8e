"""Collation does all host work, so the built-in models' forward passes and losses use tensors only."""

import contextlib
import dataclasses
import sys

import numpy as np
import pytest
import torch
from helpers import SCHEMA, make_sessions
from torch.utils._python_dispatch import TorchDispatchMode

from dglsess.data.sessions import Samples
from dglsess.models.hicg import HICG
from dglsess.models.neural import NeuralModel
from dglsess.models.registry import get_model_class, list_model_names
from dglsess.nn import partition, target_aware
from dglsess.nn.ops import segment_mean, tensor

ITEM_COUNT = 30
BUILT_IN = {
    name: model_class
    for name in list_model_names()
    if issubclass(model_class := get_model_class(name), NeuralModel) and model_class.__module__.startswith("dglsess.")
}
VARIANTS = [
    *(pytest.param(name, recipe, {}, id=f"{name}-{recipe}") for name in BUILT_IN for recipe in ("default", "paper")),
    pytest.param("hicg", "default", {"steps": 2, "intra": False, "factored": False}, id="hicg-ablated"),
]
SYNCHRONIZING_OPERATIONS = {
    "_local_scalar_dense",
    "item",
    "is_nonzero",
    "nonzero",
    "masked_select",
    "equal",
    "bincount",
}


class RejectSynchronization(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        assert name not in SYNCHRONIZING_OPERATIONS and "unique" not in name, f"host synchronization in {name}"
        return function(*args, **(kwargs or {}))


@contextlib.contextmanager
def forbid_host_work():
    """Fail on a call into NumPy, a conversion from or to it, or a read of a tensor's value."""

    def reject_conversion(*args, **kwargs):
        raise AssertionError("conversion between host values and tensors")

    def record_numpy_call(frame, event, function):
        module = getattr(function, "__module__", None) or type(getattr(function, "__self__", None)).__module__
        if event == "c_call" and module.startswith("numpy") and "dglsess" in frame.f_globals["__name__"]:
            numpy_calls.append(function)

    numpy_calls, previous_profiler = [], sys.getprofile()
    with pytest.MonkeyPatch.context() as patch, RejectSynchronization():
        for name in ("from_numpy", "as_tensor", "tensor"):
            patch.setattr(torch, name, reject_conversion)
        for name in ("numpy", "tolist", "__array__"):
            patch.setattr(torch.Tensor, name, reject_conversion)
        for module in (partition, target_aware):  # their overflow checks run only on a CPU
            patch.setattr(module, "can_branch_on", lambda values: False)
        sys.setprofile(record_numpy_call)
        try:
            yield
        finally:
            sys.setprofile(previous_profiler)
    assert not numpy_calls, "call into NumPy"


def build_case(model_class, recipe="default", **settings):
    """Return a model, training prefixes and their labels."""
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    lengths = rng.integers(2, 8, 40)
    sessions = make_sessions([rng.integers([ITEM_COUNT, 3], size=(length, 2)) for length in lengths])
    settings = {"dim": 8, "dropout": 0.1, "precision": "float32", "negatives": 10 * (recipe == "default")} | settings
    model = model_class(model_class.configure(recipe, settings), SCHEMA)
    model.resize_catalog(ITEM_COUNT)
    model.update_counts(sessions, 0)
    samples = Samples(np.arange(len(lengths)), lengths - 1, sessions.item[sessions.offsets[1:] - 1])
    return model, dataclasses.replace(model.build_prefixes(sessions, samples), origin=samples.session), samples.label


@pytest.mark.parametrize(
    "action",
    [
        lambda values: values.sum().item(),
        lambda values: bool(values.sum() > 0),
        lambda values: values.tolist(),
        lambda values: values.numpy(),
        lambda values: tensor(np.zeros(1), values),
    ],
)
def test_guard_rejects_host_work(action):
    values = torch.ones(2)
    with pytest.raises(AssertionError), forbid_host_work():
        action(values)


@pytest.mark.parametrize(("name", "recipe", "settings"), VARIANTS)
def test_forward_and_loss_use_tensors_only(name, recipe, settings):
    model, prefixes, label = build_case(BUILT_IN[name], recipe, **settings)
    training_batch = model.collate_training_batch(prefixes, label, np.random.default_rng(0))
    batch, rng_state = model.collate(prefixes), training_batch.rng.bit_generator.state
    torch.manual_seed(1)
    with forbid_host_work():
        loss = model.compute_loss(training_batch.to("cpu"))
        loss.backward()
        with torch.no_grad():
            scores = model.eval().score_batch(batch.to("cpu"))
    assert training_batch.rng.bit_generator.state == rng_state
    torch.testing.assert_close(vars(scores), vars(model.score_items(prefixes)))
    torch.manual_seed(1)
    torch.testing.assert_close(loss, model.train().loss(prefixes, label, np.random.default_rng(0)))


@pytest.mark.parametrize(("name", "recipe", "settings"), VARIANTS)
def test_one_transfer_moves_every_tensor(name, recipe, settings):
    """The meta device stands in for an accelerator. It has no values to read."""
    model, prefixes, label = build_case(BUILT_IN[name], recipe, **settings)

    class RejectHostTensors(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            operands = [each for arg in args for each in (arg if isinstance(arg, list | tuple) else [arg])]
            assert not any(isinstance(each, torch.Tensor) and each.is_cpu and each.dim() for each in operands), function
            return function(*args, **(kwargs or {}))

    model.to("meta")
    training_batch = model.collate_training_batch(prefixes, label, np.random.default_rng(0)).to("meta")
    batch = model.collate(prefixes).to("meta")
    with RejectHostTensors(), torch.no_grad():
        assert model.compute_loss(training_batch).is_meta
        assert model.eval().score_batch(batch).catalog.shape == (len(prefixes), ITEM_COUNT)


@pytest.mark.parametrize(("name", "recipe", "settings"), VARIANTS)
def test_deterministic_algorithms_are_supported(name, recipe, settings):
    model, prefixes, label = build_case(BUILT_IN[name], recipe, **settings)
    was_enabled = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)  # this also fills uninitialized memory with NaN
    try:
        model.loss(prefixes, label, np.random.default_rng(0)).backward()
        with torch.inference_mode():
            assert model.eval().score_items(prefixes).catalog.isfinite().all()
    finally:
        torch.use_deterministic_algorithms(was_enabled)
    assert all(each.grad.to_dense().isfinite().all() for each in model.parameters() if each.grad is not None)


@pytest.mark.parametrize("name", ["dgtn", "mgnn-spred"])
def test_training_requires_origin_in_models_that_read_other_sessions(name):
    model, prefixes, label = build_case(BUILT_IN[name])
    prefixes = dataclasses.replace(prefixes, origin=None)
    for is_training in (True, False):
        with pytest.raises(ValueError, match=r"prefixes\.origin"):
            model.train(is_training).loss(prefixes, label, np.random.default_rng(0))
    assert model.score_items(prefixes).catalog.isfinite().all()


def test_third_party_encode_and_penalty_can_read_numpy_members():
    class DecayedMean(NeuralModel):
        def encode(self, prefixes, vectors):
            events = self.event_vectors(prefixes, vectors)
            return segment_mean(tensor(0.7 ** prefixes.age[:, None], events) * events, prefixes.owner, len(prefixes))

        def penalty(self, prefixes, vectors, rng):
            return 1000 * prefixes.age.max() + rng.random() * vectors.square().mean()

    model, prefixes, label = build_case(DecayedMean)
    assert model.loss(prefixes, label, np.random.default_rng(0)) // 1000 == prefixes.age.max()
    assert model.score_items(prefixes).catalog.shape == (len(prefixes), ITEM_COUNT)


def test_subclass_that_edits_prefixes_reads_no_stale_tensors():
    def clear_behaviors(prefixes):
        return dataclasses.replace(prefixes, behavior=np.zeros_like(prefixes.behavior))

    class ViewsOnly(HICG):
        def encode(self, prefixes, vectors):
            return super().encode(clear_behaviors(prefixes), vectors)

    (subclass, prefixes, _), (base, _, _) = build_case(ViewsOnly), build_case(HICG)
    assert torch.equal(subclass.score_items(prefixes).catalog, base.score_items(clear_behaviors(prefixes)).catalog)
    assert not torch.equal(subclass.score_items(prefixes).catalog, base.score_items(prefixes).catalog)
