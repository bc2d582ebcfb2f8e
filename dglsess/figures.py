"""The style and saving of figures. They are drawn without pyplot, so they need no display and no global state."""

import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from dglsess.errors import DglsessError
from dglsess.storage.files import write_file

SUFFIXES = (".png", ".svg", ".pdf")


def apply_style() -> AbstractContextManager[None]:
    """Return a context with the project's style. It turns off math text, because ids and names may hold `$`."""
    style: dict[Any, Any] = {
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "grid.alpha": 0.25,
    }
    return rc_context({"text.parse_math": False, "legend.frameon": False, **style})


def validate_figure_path(path: str | os.PathLike[str]) -> None:
    """Check that the suffix of `path` names a figure format.

    Raises:
        DglsessError: The suffix is not .png, .svg or .pdf.
    """
    if Path(path).suffix.lower() not in SUFFIXES:
        raise DglsessError(f"Cannot tell the format of {path}. End its name in {', '.join(SUFFIXES)}.")


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write `figure` to `path` atomically, in the format that its suffix names.

    Raises:
        DglsessError: The suffix is not .png, .svg or .pdf, or the file cannot be written.

    Example:
        >>> save_figure(Figure(), "chart.svg")  # doctest: +SKIP
    """
    validate_figure_path(path)
    with write_file(Path(path)) as temp_path, apply_style():
        figure.savefig(temp_path, dpi=130)
