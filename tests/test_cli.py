"""The commands, as a user types them."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from helpers import sessions_text

from dglsess_cli.main import main


def dglsess(line, status=0):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def as_json(line):
    return json.loads(dglsess(f"{line} --json").stdout)


def test_help_and_preprocess_never_import_torch(shop_log):
    script = f"""
import sys
from dglsess_cli.main import main
for arguments in (["--help"], ["train", "--help"], ["preprocess", {str(shop_log)!r}]):
    main(arguments, standalone_mode=False)
sys.exit("torch" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_the_bare_commands_follow_each_other(shop_log):
    assert "item     item_id" in dglsess(f"preprocess {shop_log}").stdout
    assert "Using the latest dataset: datasets/events" in dglsess("train hicg --epochs 1").stderr
    shown = dglsess("eval --by-length --by-behavior --by-repeat -k 10 --plot chart.png")
    assert "Using the latest run: runs/hicg" in shown.stderr
    assert all(word in shown.stdout for word in ("HR@10", "s-pop", "10-14", "with cart", "repeat"))
    assert Path("chart.png").read_bytes().startswith(b"\x89PNG")
    assert "view_to_purchase" in dglsess("graph -o graph.svg").stdout


def test_json_output_has_the_promised_keys(shop_log):
    dataset = as_json(f"preprocess {shop_log} -o data")
    assert dataset.keys() >= {"events", "items", "train_samples", "valid_samples", "test_samples", "dropped"}
    trained = as_json("train hicg -o run --epochs 1 --set dim=8")
    assert trained.keys() >= {"train_seconds", "samples_per_second", "epochs", "valid"}
    scored = as_json("eval")
    assert scored["metrics"].keys() >= {"hr@5", "mrr@5", "ndcg@5", "hr@20", "mrr@20", "ndcg@20", "coverage@20"}
    assert [band["length"] for band in scored["by_length"]][:2] == [1, 2]
    assert sum(band["samples"] for band in scored["by_length"]) == scored["samples"] == dataset["test_samples"]
    lines = dglsess(f"recommend run --input {shop_log} -k 2 --json").stdout.splitlines()
    assert len(lines) == 500
    assert json.loads(lines[0]).keys() >= {"session", "items", "scores"}
    assert as_json("compare run")["entries"][0]["metrics"] == scored["metrics"]
    assert as_json("models hicg")["recipes"]["paper"]["learning_rate"] == 3e-4
    assert "vstan" in dglsess("models").stdout


def test_ids_stay_text_on_the_terminal_and_in_pictures():
    ids = ["[bold]x[/bold]", ":smile:", "urn:cart", "$\\frac$", "\x1b[2J"]
    Path("log.csv").write_text(sessions_text([ids] * 10))
    dglsess("preprocess log.csv")
    dglsess("train s-pop -o run")
    shown = dglsess("recommend run urn:cart").stdout
    assert all(item in shown for item in ids[:4])
    assert "\x1b" not in shown and "Unknown" not in shown
    assert as_json("graph")["edges"]["view_to_view"][3] == ids[3:]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("preprocess absent.csv", "There is no file absent.csv"),
        ("train hicg", "No dataset has been made"),
        ("train hicgg {data}", "Did you mean 'hicg'"),
        ("train hicg {data} --set dimm=3", "Did you mean 'dim'"),
        ("train pop {data} -o {data}/manifest.json/run", "manifest.json"),
        ("eval {data}", "not a dglsess run"),
        ("eval {run} -k 0", "-k takes"),
        ("eval {run} --plot chart.doc", ".png"),
        ("recommend {run} sku-1 -k 0", "k must be"),
        ("serve absent", "There is no run"),
    ],
)
def test_an_error_is_one_line(line, message, run, shop):
    result = dglsess(line.format(run=run.path, data=shop.path), status=1)
    assert message in result.stderr
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)


def test_plain_output_can_be_split_into_ids_and_reports_what_is_unknown():
    ids = ["Blue Mug", "Mug", 'the "big" one']
    Path("log.csv").write_text(sessions_text([ids] * 10))
    Path("new.csv").write_text(sessions_text([["Mug"], ["from another shop"]]))
    dglsess("preprocess log.csv")
    dglsess("train pop -o run")
    result = dglsess("recommend run --input new.csv")
    assert sorted(shlex.split(result.stdout.splitlines()[0])) == sorted(["s0:", *ids])
    assert "1 of 2 sessions (50%)" in result.stderr
    assert "unknown to this run: absent" in dglsess("recommend run --input new.csv --candidate absent").stderr


def test_recommend_explains_items_and_reports_ignored_events(run):
    shown = dglsess(f"recommend {run.path} sku-1 sku-1:carts -k 3 --explain").stdout
    assert "cooccurrence" in shown and "Ignored the event sku-1:carts" in shown
    assert len(as_json(f"recommend {run.path} sku-1 -k 3 --explain")["explanations"][2]["features"]) == 3


def test_recommend_never_replaces_its_input(run):
    Path("mine.csv").write_text("session,item\na,sku-1\n")
    assert "part of the input" in dglsess(f"recommend {run.path} --input mine.csv -o mine.csv", status=2).stderr


def test_the_demo_runs_and_says_that_it_is_synthetic():
    shown = dglsess("demo -o shop").stdout
    assert "synthetic" in shown and "MRR@20" in shown
    assert "not empty" in dglsess("demo -o shop", status=1).stderr
