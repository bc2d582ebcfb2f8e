"""The code that trained a run: a hash of its third-party source, and the versions of the libraries."""

import hashlib
import importlib.metadata
import inspect
import re
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from types import CodeType
from typing import Any, Self

import numpy as np
import torch

from dglsess.ranking.registry import get_feature_group, get_generator
from dglsess.version import __version__

VERSIONED_PACKAGES = ("dglsess", "torch", "dgl", "numpy", "builtins", "typing", "abc")  # their source is not hashed
BUNDLED_DGL_VERSION_FILE = Path(__file__).parents[1] / "graph" / "bundled-dgl" / "dgl" / "_ffi" / "libinfo.py"


@dataclass(frozen=True)
class Provenance:
    """The code that trained a run. Both fields are empty for a format 1 run.

    Attributes:
        source_hash: Of the third-party model, candidate generators and feature groups; None if all are built in.
        versions: Of dglsess, torch, dgl and numpy, by package name.
    """

    source_hash: str | None = None
    versions: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_current_code(cls, model_class: type, pipeline_manifest: Mapping[str, Any]) -> Self:
        """Describe the code in this process for `model_class` and the result of `Pipeline.to_manifest`.

        Raises:
            DglsessError: `pipeline_manifest` names a generator or feature group that is not registered.
        """
        components: list[Any] = [model_class, *map(get_generator, pipeline_manifest["generators"])]
        for rescorer in pipeline_manifest["rescorers"].values():
            components += map(get_feature_group, rescorer["groups"])
        source = "\0".join(text for component in components for text in _iterate_sources(component))
        return cls(hashlib.sha256(source.encode()).hexdigest()[:16] if source else None, dict(_get_versions()))

    @classmethod
    def from_manifest(cls, stored: Mapping[str, Any] | None) -> Self:
        """Invert `to_manifest`. `stored` is None for a run without a record."""
        return cls(stored["source_hash"], stored["versions"]) if stored else cls()

    def to_manifest(self) -> dict[str, Any]:
        """Return the fields under their stored keys."""
        return {"source_hash": self.source_hash, "versions": self.versions}

    @property
    def pooling_key(self) -> tuple[Any, ...]:
        """Equal for two runs with the same source hash and minor versions."""
        return self.source_hash, *((name, *version.split(".")[:2]) for name, version in sorted(self.versions.items()))

    def list_mismatches(self, current: Provenance, run_path: Path) -> list[str]:
        """Return a warning about `run_path` for a changed source hash, and one for changed minor versions."""
        warnings = []
        if self.versions and self.source_hash != current.source_hash:
            warnings.append(
                f"The source of the model, candidate generators or feature groups has changed since {run_path} was "
                f"trained (hash {self.source_hash}, now {current.source_hash}). Restore the source, or train again."
            )
        if changes := [
            f"{name} {version} (now {current.versions[name]})"
            for name, version in self.versions.items()
            if version.split(".")[:2] != current.versions.get(name, version).split(".")[:2]
        ]:
            warnings.append(f"{run_path} was trained with {', '.join(changes)}, so its scores may differ slightly.")
        return warnings


def _iterate_sources(component: Any) -> Iterator[str]:
    """Yield the third-party source of a class with its bases and methods, or of any other callable."""
    if isinstance(component, partial):
        yield from _iterate_sources(component.func)
    elif inspect.isroutine(component):
        function = inspect.unwrap(getattr(component, "__func__", component))
        if inspect.isfunction(function) and _is_third_party(function):
            yield _read_source(function) or _describe_bytecode(function.__code__)
    else:
        for base in filter(_is_third_party, (component if inspect.isclass(component) else type(component)).__mro__):
            yield _read_source(base) or base.__name__
            # A class from a notebook has no source of its own, and a method may be assigned outside the class.
            for name, member in sorted(vars(base).items()):
                if inspect.isroutine(member) and not name.startswith("__annotate"):
                    yield from _iterate_sources(member)


def _is_third_party(definition: Any) -> bool:
    return (definition.__module__ or "").partition(".")[0] not in VERSIONED_PACKAGES


def _read_source(definition: Any) -> str | None:
    with suppress(OSError, TypeError):
        return textwrap.dedent(inspect.getsource(definition)).strip()
    return None


def _describe_bytecode(code: CodeType) -> str:
    """Return text that is equal in every process, for a function that has no source file."""
    constants = [
        _describe_bytecode(value)
        if isinstance(value, CodeType)
        else repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)
        for value in code.co_consts
    ]
    return repr((code.co_code, code.co_names, constants))


@cache
def _get_versions() -> dict[str, str]:
    versions = {"dglsess": __version__, "torch": str(torch.__version__), "numpy": np.__version__}
    return versions | ({"dgl": version} if (version := _find_dgl_version()) else {})


def _find_dgl_version() -> str | None:
    """Return the version that `graph.backend` selects. Importing it would slow down models without graphs."""
    with suppress(importlib.metadata.PackageNotFoundError):
        installed = importlib.metadata.version("dgl")
        if [int(part) for part in re.findall(r"\d+", installed)[:2]] >= [2, 1]:
            return installed
    with suppress(OSError):
        if match := re.search(r'__version__ = "(.+)"', BUNDLED_DGL_VERSION_FILE.read_text()):
            return match[1]
    return None
