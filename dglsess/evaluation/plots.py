"""Charts of an evaluation and of a comparison."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dglsess.evaluation.compare import HEADLINE_METRICS, Comparison, Entry
from dglsess.evaluation.evaluate import Evaluation
from dglsess.figures import apply_style


def panels(
    title: str, xlabel: str, draw: Callable[[Axes, str], Any], metrics: Sequence[str] = HEADLINE_METRICS
) -> Figure:
    """Return a figure with a panel for each metric, and one legend.

    Args:
        title: The figure's title.
        xlabel: The label of each x axis.
        draw: Called with each panel's axes and metric. It draws in percent.
        metrics: The metrics' names.

    Example:
        >>> len(panels("Title", "x", lambda axes, metric: axes.plot([1, 2], [50, 60])).axes)
        2
    """
    with apply_style():
        figure = Figure(figsize=(12, 4.4), layout="constrained")
        for axes, metric in zip(figure.subplots(1, len(metrics)), metrics, strict=True):
            axes.set(xlabel=xlabel, ylabel=f"{metric.upper()} (%)")
            draw(axes, metric)
            axes.tick_params(axis="x", labelsize="small")
        figure.suptitle(title)
        handles, labels = figure.axes[0].get_legend_handles_labels()
        if handles:
            figure.legend(handles, labels, loc="outside right center", fontsize="small")
    return figure


def plot_accuracy_by_length(evaluation: Evaluation) -> Figure:
    """Plot the accuracy of `evaluation` by prefix length, with its intervals and baselines.

    Example:
        >>> save_figure(plot_accuracy_by_length(dglsess.evaluate("runs/hicg")), "chart.png")  # doctest: +SKIP
    """
    bands = evaluation.by_length
    names = [f"{band.name}\n{_format_count(band.samples)}" for band in bands]

    def draw(axes: Axes, metric: str) -> None:
        axes.plot(names, [100 * band.metrics[metric] for band in bands], marker="o", label=evaluation.model)
        if any(band.intervals[metric] for band in bands):
            low, high = 100 * np.array([band.intervals[metric] or (np.nan, np.nan) for band in bands]).T
            axes.fill_between(names, low, high, alpha=0.2, label="95% interval")
        for baseline, line in zip(evaluation.baselines, (":", "--"), strict=False):
            axes.plot(
                names, [100 * band.baselines[baseline][metric] for band in bands], line, color="gray", label=baseline
            )
        axes.set_ylim(bottom=0)

    title = f"{evaluation.run} on the {evaluation.split} period of {evaluation.dataset}"
    return panels(title, "events in the prefix, and samples", draw, [f"{m}@{evaluation.ks[-1]}" for m in ("hr", "mrr")])


def lengths_compared(comparison: Comparison) -> Figure:
    """Plot the accuracy of each entry of `comparison` by prefix length.

    Example:
        >>> save_figure(lengths_compared(dglsess.compare(["runs/hicg"])), "chart.png")  # doctest: +SKIP
    """

    def get_points(entry: Entry, metric: str) -> tuple[list[Any], list[float]]:
        return list(entry.by_length), [metrics[metric] for metrics in entry.by_length.values()]

    figure = _plot_entries(comparison, "Accuracy by session length", "events in the prefix", get_points)
    for axes in figure.axes:
        axes.tick_params(axis="x", labelrotation=45)
    return figure


def learning_curves(comparison: Comparison) -> Figure:
    """Plot the validation accuracy of each entry of `comparison` after each epoch.

    Example:
        >>> save_figure(learning_curves(dglsess.compare(["runs/hicg"])), "chart.png")  # doctest: +SKIP
    """

    def get_points(entry: Entry, metric: str) -> tuple[list[Any], list[float]]:
        records = [record for record in entry.history if metric in record]
        return [record["epoch"] for record in records], [record[metric] for record in records]

    figure = _plot_entries(
        comparison, "Learning curves: the network alone, on a sample of the validation period", "epoch", get_points
    )
    for axes in figure.axes:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def plot_accuracy_against_time(comparison: Comparison) -> Figure:
    """Plot the accuracy of each entry of `comparison` against its training time.

    Example:
        >>> save_figure(plot_accuracy_against_time(dglsess.compare(["runs/hicg"])), "chart.png")  # doctest: +SKIP
    """

    def get_points(entry: Entry, metric: str) -> tuple[list[Any], list[float]]:
        return [entry.train_seconds], [entry.metrics[metric]]

    figure = _plot_entries(comparison, "Accuracy against training time", "training seconds", get_points)
    for axes in figure.axes:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:e}"[0] in "25" else "")
    return figure


def _plot_entries(
    comparison: Comparison, title: str, xlabel: str, get_points: Callable[[Entry, str], tuple[list[Any], list[float]]]
) -> Figure:
    def draw(axes: Axes, metric: str) -> None:
        for index, entry in enumerate(comparison.entries):  # an entry has one style in every chart
            x, y = get_points(entry, metric)
            if x:
                style: dict[str, Any] = {"color": f"C{index % 10}", "marker": "os^D"[index // 10 % 4]}
                axes.plot(x, [100 * value for value in y], label=entry.label, markersize=5, **style)

    return panels(title, xlabel, draw)


def _format_count(count: int) -> str:
    return str(count) if count < 1000 else f"{count / 1000:.1f}k" if count < 10_000 else f"{count // 1000}k"
