"""A comparison as one table: for the terminal, CSV, Markdown, LaTeX and HTML."""

import html
import io
import re
from collections.abc import Callable

from dglsess.evaluation.compare import HEADLINE_METRICS, Comparison, Difference
from dglsess.ingestion.export import write_csv

Cells = list[list[str]]  # the header, then the rows
LEGEND = (
    "In percent, with 95% intervals over sessions and seeds. p: a paired test against the best "
    "in that column, not corrected for multiple comparisons. Coverage: the fraction of the catalog in any top 20. "
    "Popularity: the mean popularity percentile of the top 20."
)
MIN_PRINTED_P = 0.001
LATEX_SPECIALS = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "–": "--"}


def build_cells(comparison: Comparison) -> Cells:
    """Return the header and the rows of `comparison` as text. A p-value from too few sessions is 'n/a'."""
    table = [
        ["Model", "Seeds", "HR@20", "p", "MRR@20", "p", "NDCG@20", "Coverage", "Popularity", "Train s", "Latency ms"]
    ]
    for entry in comparison.entries:
        row = [entry.label, str(len(entry.runs))]
        for metric in HEADLINE_METRICS:
            interval = entry.intervals[metric]
            interval_text = f" ({100 * interval[0]:.1f}–{100 * interval[1]:.1f})" if interval else ""
            row.append(f"{100 * entry.metrics[metric]:.2f}{interval_text}")
            row.append(_format_p_value(comparison.against_best(entry, metric)))
        row.append(f"{100 * entry.metrics['ndcg@20']:.2f}")
        row += [f"{100 * entry.metrics[metric]:.1f}" for metric in ("coverage@20", "popularity@20")]
        table.append([*row, f"{entry.train_seconds:.1f}", f"{entry.latency_ms:.2f}"])
    return table


def format_csv(comparison: Comparison) -> str:
    """Return `comparison` as CSV with unrounded fractions. A missing interval or p-value is an empty cell."""
    rows = []
    for entry in comparison.entries:
        row = {"model": entry.label, "seeds": len(entry.runs), **entry.metrics}
        for metric in HEADLINE_METRICS:
            low, high = entry.intervals[metric] or (None, None)
            difference = comparison.against_best(entry, metric)
            row |= {f"{metric} low": low, f"{metric} high": high, f"{metric} p": difference and difference.p}
        rows.append(row | {"train_seconds": entry.train_seconds, "latency_ms": entry.latency_ms})
    text = io.StringIO()
    write_csv(text, rows[0], [list(row.values()) for row in rows])
    return text.getvalue()


def as_markdown(comparison: Comparison) -> str:
    """Return `comparison` as a Markdown table.

    Example:
        >>> print(as_markdown(dglsess.compare(["runs/hicg", "runs/vstan"])))  # doctest: +SKIP
    """
    header, *rows = ([re.sub(r"([\\|*`<>\[\]])", r"\\\1", cell) for cell in row] for row in build_cells(comparison))
    rule = [":--", *["--:"] * (len(header) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *rows])


def format_latex(comparison: Comparison) -> str:
    """Return `comparison` as a LaTeX `tabular`."""

    def escape_cell(cell: str) -> str:
        return "".join(LATEX_SPECIALS.get(c, f"\\{c}" if c in "&%$#_{}" else c) for c in cell)

    header, *rows = (" & ".join(map(escape_cell, row)) + r" \\" for row in build_cells(comparison))
    opening = r"\begin{tabular}{l" + "r" * header.count(" & ") + "}"
    return "\n".join([opening, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", ""])


def format_html(comparison: Comparison) -> str:
    """Return `comparison` as an HTML `table` element."""
    rows = [
        "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"
        for number, row in enumerate(build_cells(comparison))
        for tag in ["td" if number else "th"]
    ]
    return "<table>" + "\n".join(rows) + "</table>"


def _format_p_value(difference: Difference | None) -> str:
    if difference is None:
        return "best"
    return "n/a" if difference.p is None else f"{max(difference.p, MIN_PRINTED_P):.3f}"


FORMATS: dict[str, Callable[[Comparison], str]] = {"csv": format_csv, "markdown": as_markdown, "latex": format_latex}
