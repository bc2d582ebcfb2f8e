"""A run records the source hash and the library versions that trained it."""

import dataclasses
import importlib
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import dglsess
from dglsess import Run
from dglsess.graph.backend import dgl
from dglsess.models import registry
from dglsess.ranking import registry as ranking_registry
from dglsess.runs.provenance import Provenance
from dglsess_cli.main import main

PLUGIN = """
import numpy as np
from dglsess.models.registry import get_model_class

class Base(get_model_class("stamp")):
    base_constant = 1

class Plugin(Base):
    def encode(self, *arguments):
        return super().encode(*arguments)  # model 1

def generate_items(context):
    return np.arange(len(context.prefixes)), 1

def compute_features(context, candidates):
    return {"remainder": candidates.item % 2}

unrelated_constant = 1
"""


def register_plugin(monkeypatch, source):
    Path("plugin.py").write_text(source)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delitem(sys.modules, "plugin", raising=False)
    module = importlib.import_module("plugin")
    monkeypatch.setitem(registry._registered, "plugin", module.Plugin)
    monkeypatch.setitem(ranking_registry._generators, "plugin", module.generate_items)
    monkeypatch.setitem(ranking_registry._feature_groups, "plugin", module.compute_features)


def test_builtin_model_records_versions_and_no_hash(run):
    versions = {"dglsess": dglsess.__version__, "torch": torch.__version__, "numpy": np.__version__}
    loaded = Run.load(run.path)
    assert loaded.provenance == Provenance(None, versions | {"dgl": dgl.__version__})
    assert loaded.warnings == []
    assert dglsess.info(run.path)["versions"] == loaded.provenance.versions
    older = dataclasses.replace(run, provenance=Provenance(None, versions | {"torch": "1.0.0"}))
    assert "torch 1.0.0" in older.warnings[0]


def test_format1_run_has_empty_provenance():
    run = Run.load(Path(__file__).parent / "released" / "format1" / "runs" / "rules")
    assert (run.provenance, run.warnings) == (Provenance(None, {}), [])


def test_changed_source_is_reported(shop, monkeypatch):
    register_plugin(monkeypatch, PLUGIN)
    run = dglsess.train("plugin", shop, generators="plugin", features="plugin", epochs=1, dim=4, mixer_samples=100)
    register_plugin(monkeypatch, PLUGIN.replace("unrelated_constant = 1", "unrelated_constant = 22"))
    assert Run.load(run.path).warnings == []
    for original in ("base_constant = 1", "model 1", "prefixes)), 1", "item % 2"):
        register_plugin(monkeypatch, PLUGIN.replace(original, original + "0"))
        (warning,) = Run.load(run.path).warnings
        assert f"has changed since {run.path} was trained (hash {run.provenance.source_hash}" in warning
    assert dglsess.info(run.path)["warnings"] == [warning]
    assert "has changed" in CliRunner().invoke(main, ["info", str(run.path)]).output


@pytest.mark.parametrize(("constant", "is_equal"), [(1, True), (2, False)])
def test_class_without_source_file_is_hashed_by_bytecode(constant, is_equal):
    def compute_hash(value):
        namespace = {"__name__": "notebook"}
        exec(f"class Model:\n def encode(self): return {value}.5", namespace)
        return Provenance.from_current_code(namespace["Model"], {"generators": [], "rescorers": {}}).source_hash

    assert (compute_hash(1) == compute_hash(constant)) == is_equal
