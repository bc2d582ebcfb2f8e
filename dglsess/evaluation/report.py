"""A comparison as one HTML page that needs no other file."""

import base64
import html
import io
import os
from pathlib import Path

from matplotlib.figure import Figure

from dglsess.errors import DglsessError
from dglsess.evaluation import plots
from dglsess.evaluation.compare import Comparison
from dglsess.evaluation.tables import LEGEND, format_html
from dglsess.storage.files import write_file

SUFFIXES = (".html", ".htm")
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 75rem; margin: 2rem auto; padding: 0 1rem; color: #1c2330; }
div { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: .35rem .6rem; text-align: right; border-bottom: 1px solid #d8dde6; white-space: nowrap; }
th:first-child, td:first-child { text-align: left; white-space: normal; }
p { color: #566074; }
img { width: 100%; margin-top: 2rem; }
"""


def validate_report_path(path: str | os.PathLike[str]) -> None:
    """Check `path`, so that a report never replaces a file of another format.

    Raises:
        DglsessError: `path` is a directory, or does not end in .html or .htm.
    """
    if Path(path).suffix.lower() not in SUFFIXES or Path(path).is_dir():
        raise DglsessError(f"--report writes an HTML file, and {path} is not one. Give a file name ending in .html.")


def write_report(comparison: Comparison, path: str | os.PathLike[str]) -> None:
    """Write the table and the charts of `comparison` to the HTML file `path`.

    Raises:
        DglsessError: `path` is not an HTML file's, or cannot be written.

    Example:
        >>> write_report(dglsess.compare(["runs/hicg", "runs/vstan"]), "report.html")  # doctest: +SKIP
    """
    validate_report_path(path)
    charts = [plots.lengths_compared, plots.learning_curves, plots.plot_accuracy_against_time]
    if not any(entry.history for entry in comparison.entries):
        charts.remove(plots.learning_curves)
    title = html.escape(f"{comparison.dataset}: {comparison.samples:,} {comparison.split} samples")
    page = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{STYLE}</style>
<h1>{title}</h1>
<div>{format_html(comparison)}</div>
{"".join(f"<p>{html.escape(text)}</p>" for text in [LEGEND, *comparison.notes, *comparison.warnings])}
{"".join(_embed_figure(chart(comparison)) for chart in charts)}
</html>
"""
    with write_file(Path(path)) as temp_path:
        temp_path.write_text(page, encoding="utf-8")


def _embed_figure(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg")
    source = base64.b64encode(svg.getvalue()).decode()
    return f'<img alt="{html.escape(figure.get_suptitle())}" src="data:image/svg+xml;base64,{source}">\n'
