"""Every example runs, and so does its frozen copy from commit ac1b300."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from dglsess.models import registry

EXAMPLES = Path(__file__).parents[1] / "examples"
RELEASED_EXAMPLES = Path(__file__).parent / "released" / "examples"
EXPECTED = {
    "custom_stages": "'aisle']",
    "own_log": "HR@20",
    "session_graph": "phone -> case",
    "union_graph": "['tent', 'stove', 'kettle']",
    "new_model": "decayed-mean decay=0.5: MRR@20",
}


def parametrize_scripts(pattern):
    """The current scripts, and the released ones unless their whole directory is unchanged."""
    current, released = (sorted(directory.glob(pattern)) for directory in (EXAMPLES, RELEASED_EXAMPLES))
    is_unchanged = [path.read_text() for path in current] == [path.read_text() for path in released]
    scripts = [path for path in current + ([] if is_unchanged else released) if path.stem != "study"]
    return pytest.mark.parametrize("script", scripts, ids=lambda path: "released-" * (path in released) + path.stem)


@parametrize_scripts("*.py")
def test_example(script, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [script.name])
    monkeypatch.setattr(registry, "_registered", {})
    runpy.run_path(str(script), run_name="__main__")
    assert EXPECTED[script.stem] in capsys.readouterr().out


@parametrize_scripts("studies/*.py")
def test_study(script, shop, monkeypatch):
    name, output = script.stem, shop.path.parent / "studies"
    (output / f"{name}.png").unlink(missing_ok=True)
    arguments = [
        str(part) for part in (script, shop.path, "-o", output, "--set=epochs=1", "--set=dim=8", "--set=batch_size=512")
    ]
    if name == "time_and_memory":  # it starts processes, which need a real main script
        subprocess.run([sys.executable, *arguments], check=True)
    else:
        monkeypatch.syspath_prepend(script.parent)
        monkeypatch.delitem(sys.modules, "study", raising=False)
        monkeypatch.setattr(sys, "argv", arguments)
        runpy.run_path(str(script), run_name="__main__")
    assert (output / f"{name}.png").read_bytes().startswith(b"\x89PNG")
