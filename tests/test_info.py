"""`dglsess info` and `dglsess.info`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import dglsess
from dglsess.models import registry
from dglsess_cli.main import main

FORMAT1 = Path(__file__).parent / "released" / "format1"


def invoke_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_dataset_info_extends_its_description(shop):
    size = sum(path.stat().st_size for path in shop.path.rglob("*") if path.is_file())
    assert dglsess.info(shop.path) == {"kind": "dataset", "format_version": 2, "size_bytes": size} | shop.describe()
    text = invoke_cli("info", shop.path).stdout
    assert "a dataset, format version 2" in text
    assert f"{shop.summary.rows:,} rows" in text
    assert "Wrote" not in text


def test_dataset_info_does_not_import_torch(shop):
    script = f"""
import sys
from dglsess_cli.main import main
main(["info", {str(shop.path)!r}], standalone_mode=False)
sys.exit("torch" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_run_info(run, shop):
    info = dglsess.info(run.path)
    expected = {
        "kind": "run",
        "model": "hicg",
        "recipe": "default",
        "changed_settings": {"epochs": 2, "batch_size": 128, "dim": 16},
        "items": len(run.items),
        "behaviors": shop.schema.behaviors,
        "context": ["device"],
        "dataset": str(shop.path),
        "dataset_found": True,
        "periods": ["train", "valid"],
        "valid": run.report.valid,
    }
    assert {key: info[key] for key in expected} == expected
    assert info["columns"]["item"] == "item_id"
    assert json.loads(invoke_cli("info", run.path, "--json").stdout) == info
    text = invoke_cli("info", run.path).stdout
    assert all(part in text for part in ("dim=16", "train, valid", f"HR@20 {100 * run.report.valid['hr@20']:.2f}"))


@pytest.mark.parametrize(
    ("options", "expected"), [({"refit": False}, ["train"]), ({"all_data": True}, ["train", "valid", "test"])]
)
def test_periods_are_known_without_dataset(shop, options, expected):
    dglsess.train("pop", shutil.copytree(shop.path, Path("data")), "run", **options)
    shutil.rmtree("data")
    assert dglsess.info("run")["periods"] == expected
    assert "moved or changed" in invoke_cli("info", "run").stdout


def test_run_info_without_model_class(shop, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(registry._registered, "plugin", registry.get_model_class("pop"))
        dglsess.train("plugin", shop, "run", max_length=7)
    assert dglsess.info("run")["changed_settings"] is None
    assert "not installed: max_length=7" in invoke_cli("info", "run").stdout


def test_format1_run_gets_periods_from_its_dataset():
    info = dglsess.info(FORMAT1 / "runs" / "default")
    assert (info["format_version"], info["periods"]) == (1, ["train", "valid"])


def test_default_is_latest_run_or_else_latest_dataset(shop_log):
    assert "dglsess preprocess" in invoke_cli("info").stderr
    invoke_cli("preprocess", shop_log)
    assert "datasets/events: a dataset" in invoke_cli("info").stdout
    invoke_cli("train", "pop")
    assert "runs/pop: a run" in invoke_cli("info").stdout


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "There is no dataset or run"),
        (".", "not a dglsess dataset or run"),
        ("out.checkpoint", "not a dglsess dataset or run"),
        ("out", "--resume"),
        ("damaged", "damaged .*items.json"),
    ],
)
def test_invalid_path_is_rejected(run, name, message):
    Path("out.checkpoint").touch()
    next(shutil.copytree(run.path, Path("damaged")).glob("*/items.json")).write_text("[]")
    with pytest.raises(dglsess.DglsessError, match=message):
        dglsess.info(name)
