"""The bundled DGL, and the declared dependencies."""

import ast
import configparser
import hashlib
import importlib.metadata
import os
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from setuptools.errors import ExecError

from dglsess import DglsessError
from dglsess.graph import backend

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def setup_script():
    return runpy.run_path(str(ROOT / "setup.py"))


def run_python(script, **environment):
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=os.environ | environment
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def install_mock_dgl(directory, version):
    package = directory / "dgl"
    (package / "nn" / "pytorch").mkdir(parents=True)
    (package / "__init__.py").write_text("DGLGraph = None")
    (package / "nn" / "pytorch" / "hetero.py").write_text("HeteroGraphConv = None")
    (directory / f"dgl-{version}.dist-info").mkdir()
    (directory / f"dgl-{version}.dist-info" / "METADATA").write_text(f"Name: dgl\nVersion: {version}\n")


def test_unpack_wheel_verifies_checksum_and_omits_version_specific_binaries(setup_script):
    wheel, output_directory = Path("dgl.whl"), Path("bundle")
    with zipfile.ZipFile(wheel, "w") as archive:
        for name in ("dgl/nn/a.py", "dgl/libdgl.so", "dgl/_ffi/core.cpython-312.so", "dgl-2.1.0.dist-info/RECORD"):
            archive.writestr(name, "")
    with pytest.raises(ExecError, match="checksum"):
        setup_script["unpack_wheel"](wheel, "0" * 64, output_directory)
    assert not output_directory.exists()
    setup_script["unpack_wheel"](wheel, hashlib.sha256(wheel.read_bytes()).hexdigest(), output_directory)
    assert {path.name for path in output_directory.rglob("*.*")} == {"a.py", "libdgl.so"}


@pytest.mark.parametrize(
    ("libc", "machine", "expected_tag"),
    [("glibc", "aarch64", "manylinux_2_27_aarch64"), ("musl", "x86_64", None), ("glibc", "riscv64", None)],
)
def test_find_dgl_wheel_matches_libc_and_machine(setup_script, monkeypatch, libc, machine, expected_tag):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr("platform.libc_ver", lambda: (libc, ""))
    monkeypatch.setattr("platform.machine", lambda: machine)
    wheel = setup_script["find_dgl_wheel"]()
    assert (wheel and wheel.output_tag) == expected_tag


def test_missing_dgl_error_names_the_platform(monkeypatch, tmp_path):
    monkeypatch.delitem(sys.modules, "dgl")
    monkeypatch.setattr(backend, "BUNDLE_DIRECTORY", tmp_path)
    monkeypatch.setattr(backend, "_has_supported_installation", lambda: False)
    monkeypatch.setattr("platform.platform", lambda: "FreeBSD-15")
    with pytest.raises(DglsessError, match=r"publishes no wheel.*FreeBSD-15"):
        backend.import_dgl()


@pytest.mark.parametrize(("version", "is_used"), [("0.1.3", False), ("2.4.0+cu124", True)])
def test_installed_dgl_is_used_only_from_version_2_1(tmp_path, version, is_used):
    install_mock_dgl(tmp_path / "site", version)
    script = "from dglsess.graph.backend import dgl; print(dgl.__file__)"
    path = Path(run_python(script, PYTHONPATH=str(tmp_path / "site")).strip())
    assert path.is_relative_to(tmp_path if is_used else backend.BUNDLE_DIRECTORY)


def test_unused_dgl_modules_load_only_on_demand(tmp_path):
    script = """
import sys
import dglsess
from dglsess.graph.backend import dgl
dglsess.evaluate(dglsess.train("hicg-cl", dglsess.preprocess(dglsess.simulate("log.csv", 60)), epochs=1, dim=4))
assert not {"dgl.dataloading", "dgl.data", "dgl.distributed", "dgl.optim"} & set(sys.modules)
before = {name: value for name, value in vars(dgl).items() if not name.startswith("_")}
from dgl.nn.pytorch.conv import GraphConv
assert dgl.nn.GraphConv is GraphConv
assert dgl.nn.HeteroGraphConv is dgl.nn.pytorch.hetero.HeteroGraphConv is dglsess.graph.backend.HeteroGraphConv
assert dgl.merge([dgl.rand_graph(3, 2)] * 2).num_edges() == 4
assert "dgl.dataloading" in sys.modules
assert all(getattr(dgl, name) is value for name, value in before.items())
"""
    assert run_python(script, HOME=str(tmp_path / "home")) == ""
    assert not (tmp_path / "home" / ".dgl").exists()


def test_every_imported_distribution_is_declared_with_a_lower_bound():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    lines = [config["options"]["install_requires"], config["options.extras_require"]["serve"]]
    requirements = [Requirement(line) for line in "\n".join(lines).split()]
    assert all(">=" in str(requirement.specifier) for requirement in requirements)

    imported = set()
    for path in [*ROOT.glob("dglsess/**/*.py"), *ROOT.glob("cli/*.py")]:
        for node in () if path.is_relative_to(backend.BUNDLE_DIRECTORY) else ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    distributions = importlib.metadata.packages_distributions()
    third_party = imported - sys.stdlib_module_names - {"dglsess", "dgl"}
    assert "torch" in third_party
    declared = {canonicalize_name(requirement.name) for requirement in requirements}
    assert {canonicalize_name(distributions[module][0]) for module in third_party} <= declared
