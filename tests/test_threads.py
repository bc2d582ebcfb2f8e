"""The CLI's `train` keeps torch's threads within the CPU limit, and the library leaves them alone."""

import os
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

import dglsess
from dglsess.training import threads
from dglsess_cli.main import main

VERSION1_PERIOD = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (None, {}, 16),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 16),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "50000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "6400000 100000\n"}, 16),
        ("0::/pod/job\n", {"pod/cpu.max": "300000 100000\n", "pod/job/cpu.max": "800000 100000\n"}, 3),
        ("5:memory:/\n4:cpu,cpuacct:/docker/1\n", {"cpu/cpu.cfs_quota_us": "400000\n"} | VERSION1_PERIOD, 4),
        ("4:cpu,cpuacct:/\n", {"cpu/cpu.cfs_quota_us": "-1\n"} | VERSION1_PERIOD, 16),
    ],
)
def test_cpu_limit_is_minimum_of_affinity_and_quotas(tmp_path, monkeypatch, membership, files, expected):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 16)
    contents = {Path("sys/fs/cgroup", name): text for name, text in files.items()}
    for path, text in (contents | ({Path("proc/self/cgroup"): membership} if membership else {})).items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert threads.get_cpu_limit(tmp_path) == expected


@pytest.mark.parametrize(("variable", "expected"), [("", [3]), ("64", [])])
def test_only_cli_sets_thread_count(shop, monkeypatch, variable, expected):
    calls = []
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    monkeypatch.setattr(threads, "get_cpu_limit", lambda: 3)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", calls.append)
    dglsess.train("pop", shop)
    assert calls == []
    assert CliRunner().invoke(main, ["train", "pop", str(shop.path)]).exit_code == 0
    assert calls == expected
