"""The fetch script, against a server on this machine."""

import hashlib
import importlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest


@pytest.fixture
def fetch(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "data_scripts")
    module = importlib.import_module("fetch")
    split = module.Split("owner/repo/commit", {"test.txt": hashlib.sha256(b"right").hexdigest()})
    monkeypatch.setattr(module, "SPLITS", {"toy": split})
    return module


@pytest.fixture
def mirror(tmp_path):
    (tmp_path / "served/owner/repo/commit").mkdir(parents=True)
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_only_a_file_with_the_right_checksum_is_kept(fetch, mirror, capsys):
    served, directory = Path("served/owner/repo/commit/test.txt"), Path("data/benchmarks/toy")
    assert fetch.main(["data", "--mirror", mirror]) == 1
    assert "404" in capsys.readouterr().err

    served.write_bytes(b"wrong")
    assert fetch.main(["data", "--mirror", mirror]) == 1
    assert "checksum" in capsys.readouterr().err
    assert not list(directory.iterdir())

    served.write_bytes(b"right")
    assert fetch.main(["data", "toy", "--mirror", mirror]) == 0
    assert (directory / "test.txt").read_bytes() == b"right"

    served.unlink()
    assert fetch.main(["data", "--mirror", mirror]) == 0  # nothing is fetched twice


def test_a_raw_log_comes_with_instructions(fetch, capsys):
    assert fetch.main(["data", "retailrocket-raw"]) == 1
    assert "download events.csv" in capsys.readouterr().out
    Path("data/raw/retailrocket").mkdir(parents=True)
    Path("data/raw/retailrocket/events.csv").touch()
    assert fetch.main(["data", "retailrocket-raw"]) == 0
    assert "--protocol paper" in capsys.readouterr().out
