"""Results as text, as Markdown and as a chart."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.results import Result, Row, Target


class Run(NamedTuple):
    machine: dict[str, str]
    scale: float
    results: list[Result]


def seconds(value: float | None, lower_bound: bool = False) -> str:
    if value is None:
        return ""
    unit, size = ("s", 1) if value >= 1 else ("ms", 1e-3) if value >= 1e-3 else ("us", 1e-6)
    return f"{'> ' if lower_bound else ''}{_figures(value / size)} {unit}"


def _figures(value: float) -> str:
    return f"{value:.3g}" if value < 999.5 else f"{value:,.0f}"


def _error(value: float | None) -> str:
    return "" if value is None else f"{value:.0e}" if value else "0"


def _measured(target: Target) -> str:
    if target.value is None:
        return "skipped"
    return f"{'> ' if target.lower_bound else ''}{_figures(target.value)}{target.unit}"


def _goal(target: Target) -> str:
    return f"{'at most ' if target.at_most else ''}{target.goal:g}{target.unit}"


def verdict(target: Target) -> str:
    if target.value is None or (target.lower_bound and not target.met):
        return "unknown"
    return "met" if target.met else "MISSED" if target.accurate else "INACCURATE"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """An aligned Markdown table, without the columns that are empty."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    widths = [max(3, *map(len, column)) for column in columns]
    lines = list(zip(*columns, strict=True))
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _cells(row: Row) -> list[str]:
    return [
        row.name,
        seconds(row.seconds, row.stopped),
        _error(row.error),
        seconds(row.first_seconds),
        seconds(row.matched_seconds, row.matched_stopped),
        row.note,
    ]


def details(result: Result) -> str:
    """Every contender of one comparison, and its targets."""
    header = ["", "time", result.measure, "first call", "to our accuracy", "notes"]
    targets = [
        f"- {target.what}: {_measured(target)} (target {_goal(target)}, {verdict(target)})"
        for target in result.targets
    ]
    parts = [
        f"**{result.title}** (`{result.case}`)",
        result.failure and f"FAILED: {result.failure}",
        result.note,
        result.rows and table(header, [_cells(row) for row in result.rows]),
        "\n".join(targets),
    ]
    return "\n\n".join(filter(None, parts))


def summary(results: Sequence[Result]) -> str:
    """A line for each target."""
    header = ["work", "jaxlogit", "error", "", "its time", "result", "target", "verdict"]
    header.append("best peer to our accuracy")
    lines = []
    for result in results:
        if result.failure:
            lines.append([result.title, *[""] * 6, "FAILED", ""])
        for target in result.targets:
            ours, peer = result.rows[0], target.what.removeprefix("against ")
            times = [seconds(row.seconds, row.stopped) for row in result.rows if row.name == peer]
            line = [result.title, seconds(ours.seconds), _error(ours.error), target.what]
            line += ["".join(times), _measured(target), _goal(target), verdict(target)]
            lines.append([*line, _matched(result) if times else ""])
    return table(header, lines) if lines else ""


def _matched(result: Result) -> str:
    times = [(row.matched_seconds, row.matched_stopped) for row in result.rows]
    return seconds(*min((pair for pair in times if pair[0]), default=(None, False)))


def heading(run: Run) -> str:
    lines = [f"- {name}: {value}" for name, value in run.machine.items()]
    if run.scale != 1:
        lines.append(f"- scale: {run.scale:g}. The targets are meant for scale 1.")
    return "\n".join(lines)


def markdown(run: Run, *, full: bool) -> str:
    """The machine and a summary of each group; if `full`, then every comparison."""
    parts = [heading(run)]
    for group, members in itertools.groupby(run.results, lambda result: result.group):
        results = list(members)
        parts += [f"### {group}", summary(results), *(map(details, results) if full else ())]
    return "\n\n".join(filter(None, parts))


def chart(runs: Sequence[Run], path: Path) -> None:
    """A bar for each speed ratio, with its target. Single functions are too many to draw."""
    from matplotlib.figure import Figure

    results = [result for run in runs for result in run.results]
    headline = [result for result in results if result.group != "functions"] or results
    bars = {
        f"{result.title}\n{target.what}": target  # of two goals for one ratio, the later one
        for result in headline
        for target in result.targets
        if target.value is not None and not target.at_most
    }
    figure = Figure(figsize=(9, 1.2 + 0.36 * len(bars)), layout="constrained")
    ax = figure.subplots()
    values, places = [target.value for target in bars.values()], range(len(bars))
    for met, colour, label in [(True, "tab:blue", "target met"), (False, "tab:orange", "not met")]:
        if chosen := [i for i, target in enumerate(bars.values()) if target.met == met]:
            ax.barh(chosen, [values[i] - 1 for i in chosen], left=1, color=colour, label=label)
    goals = [target.goal for target in bars.values()]
    ax.plot(goals, places, "k|", markersize=16, markeredgewidth=2, label="target")
    for place, target in zip(places, bars.values(), strict=True):
        ax.text(1.08 * max(target.value, target.goal), place, _measured(target), va="center")
    ax.axvline(1, color="grey", linewidth=1)
    ax.set_yticks(places, list(bars), fontsize=8)
    limits = 0.8 * min([1, *values]), 1.8 * max([1, *values, *goals])
    ax.set(xscale="log", xlim=limits, ylim=(len(bars) - 0.4, -0.6))
    ax.set_xlabel("the peer's time over jaxlogit's")
    ax.xaxis.set_major_formatter("{x:g}x")
    ax.xaxis.set_minor_formatter("")
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    figure.savefig(path, dpi=130)
