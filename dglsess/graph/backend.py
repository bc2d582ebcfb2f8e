"""The one module that imports DGL: the user's if it is version 2.1 or later, and otherwise the bundled copy."""

import importlib
import importlib.metadata
import importlib.util
import os
import platform
import sys
import threading
import warnings
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

import torch  # noqa: F401 - loads the OpenMP runtime that DGL's native library links to
from packaging.version import Version

from dglsess.errors import DglsessError

MIN_DGL_VERSION = Version("2.1")
BUNDLE_DIRECTORY = Path(__file__).parent / "bundled-dgl"  # written by setup.py
# The top-level names of DGL that dglsess uses -> the modules that define them.
USED_NAMES = {"DGLGraph": "dgl.heterograph", "heterograph": "dgl.convert", "batch": "dgl.batch"}
CONVOLUTION_MODULE = "dgl.nn.pytorch.hetero"


def import_dgl() -> ModuleType:
    """Import DGL. Raises `DglsessError` if neither an installed nor a bundled copy can be used."""
    # Without DGLBACKEND, the first import prints to standard output and writes ~/.dgl.
    os.environ.setdefault("DGLBACKEND", "pytorch")
    # GraphBolt loads only beside the torch version that it was built for, and otherwise fails the whole import.
    sys.modules.setdefault("dgl.graphbolt", ModuleType("dgl.graphbolt"))
    if "dgl" in sys.modules or _has_supported_installation():
        return importlib.import_module("dgl")
    spec = PathFinder.find_spec("dgl", [str(BUNDLE_DIRECTORY)])
    if spec is None:
        raise DglsessError(
            f"Graph models need DGL {MIN_DGL_VERSION} or later, and this installation of dglsess has none. DGL "
            "publishes no wheel for platforms other than Linux with glibc (x86-64, Arm), macOS (Arm) and Windows "
            f"(x86-64); this is {platform.platform()}. On one of those, reinstall dglsess with pip. "
            "Elsewhere, build DGL from its source."
        )
    return _import_used_modules(spec)


def _has_supported_installation() -> bool:
    try:
        return Version(importlib.metadata.version("dgl")) >= MIN_DGL_VERSION
    except importlib.metadata.PackageNotFoundError:
        return False


def _import_used_modules(spec: ModuleSpec) -> ModuleType:
    """Import only `USED_NAMES` and `CONVOLUTION_MODULE`, without running the `__init__.py` of their packages.

    The rest of DGL takes about half a second. It loads at the first request for another name or submodule.
    """
    package = sys.modules["dgl"] = importlib.util.module_from_spec(spec)
    importlib.import_module("dgl.backend")  # DGL's import cycles resolve only when this module comes first
    vars(package).update({name: getattr(importlib.import_module(module), name) for name, module in USED_NAMES.items()})
    for name in ("dgl.nn", "dgl.nn.pytorch"):
        sys.modules[name] = importlib.util.module_from_spec(cast(ModuleSpec, importlib.util.find_spec(name)))
    importlib.import_module(CONVOLUTION_MODULE)
    del sys.modules["dgl.nn"], sys.modules["dgl.nn.pytorch"]
    search_path = vars(package).pop("__path__")  # importing a submodule reads it, and so calls `__getattr__`
    lock = threading.RLock()

    def get_deferred_attribute(name: str) -> Any:
        is_probe = name.startswith("_") and name not in ("__all__", "__path__", "__version__")  # by inspect or pickle
        with lock, warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            if "__path__" not in vars(package) and not is_probe:
                package.__path__ = search_path
                cast(Loader, spec.loader).exec_module(package)
                package.nn.pytorch.hetero = sys.modules[CONVOLUTION_MODULE]
        if name not in vars(package):
            raise AttributeError(f"module 'dgl' has no attribute {name!r}")
        return vars(package)[name]

    vars(package)["__getattr__"] = get_deferred_attribute
    return package


with warnings.catch_warnings(action="ignore", category=SyntaxWarning):  # invalid escapes in DGL's docstrings
    dgl: Any = import_dgl()

if TYPE_CHECKING:
    from dgl import DGLGraph
    from dgl.nn.pytorch import HeteroGraphConv
else:
    DGLGraph = dgl.DGLGraph
    HeteroGraphConv = importlib.import_module(CONVOLUTION_MODULE).HeteroGraphConv

__all__ = ["DGLGraph", "HeteroGraphConv", "dgl"]
