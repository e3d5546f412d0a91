"""Results for the terminal, which has the targets, and for the page, which has none."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.results import Result, Run, Target

Line = dict[str, str]  # a table's cells, by column


def seconds(value: float | None, lower_bound: bool = False) -> str:
    if value is None:
        return ""
    unit, size = ("s", 1) if value >= 1 else ("ms", 1e-3) if value >= 1e-3 else ("us", 1e-6)
    return f"{_figure(value / size, lower_bound)} {unit}"


def _figure(value: float, lower_bound: bool = False) -> str:
    """Two digits, as timings repeat no better."""
    return "> " * lower_bound + (f"{value:.2g}" if value < 9.95 else f"{value:,.0f}")


def table(lines: Sequence[Line]) -> str:
    """An aligned Markdown table, without the columns that are empty."""
    names = dict.fromkeys(name for line in lines for name in line)
    columns = [[name, *(line.get(name, "") for line in lines)] for name in names]
    columns = [column for column in columns if any(column[1:])]
    widths = [max(3, *map(len, column)) for column in columns]
    rows = list(zip(*columns, strict=True))
    rows[1:1] = [["-" * width for width in widths]] if rows else []
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def heading(run: Run) -> str:
    lines = [f"- {name}: {value}" for name, value in run.machine.items()]
    if run.scale != 1:
        lines.append(f"- scale: {run.scale:g} of the full size")
    return "\n".join(lines)


def details(result: Result) -> str:
    """Every contender of one comparison."""
    lines = [
        {
            "contender": row.name,
            "warm": seconds(row.seconds, row.stopped),
            "first call": seconds(row.first_seconds),
            "error": "" if row.error is None else f"{row.error:.0e}",
            "notes": row.note,
        }
        for row in result.rows
    ]
    log = result.log and f"```\n{result.log[-2000:].strip()}\n```"
    parts = [f"**{result.title}**", _trouble(result), log, table(lines)]
    return "\n\n".join(filter(None, parts))


def verdicts(run: Run) -> str:
    """A line for each target, check and failure."""
    lines = []
    for result in run.results:
        work = {"work": result.title, "measure": "", "result": "", "target": ""}
        if not result.targets and (_trouble(result) or result.log):
            lines.append(work | {"verdict": _trouble(result) or "passed"})
        for target in result.targets:
            goal = f"{'at most ' * target.at_most}{target.goal:g}{target.unit}"
            cells = {"measure": target.what, "result": _measured(target), "target": goal}
            lines.append(work | cells | {"verdict": result.verdict(target)})
    return table(lines)


def _trouble(result: Result) -> str:
    return (
        f"FAILED: {result.failure}" if result.failure else "" if result.accurate else "INACCURATE"
    )


def _measured(target: Target) -> str:
    return "" if target.value is None else _figure(target.value, target.lower_bound) + target.unit


def _against_fastest(result: Result, first: bool = False) -> Line:
    if not (fastest := result.fastest(first)):
        return {}
    peer, time, ratio = fastest
    return {
        "fastest peer": peer.name,
        "its time": seconds(time, peer.stopped),
        "speed-up": f"{_figure(ratio, peer.stopped)}x",
    }


def _race(result: Result) -> Iterator[Line]:
    ours = result.rows[0]
    times = {"first call": seconds(ours.first_seconds), "warm": seconds(ours.seconds)}
    yield {"work": result.title} | times | _against_fastest(result)


def _both_calls(result: Result) -> Iterator[Line]:
    ours = result.rows[0]
    first = {"work": result.title, "call": "first", "jaxlogit": seconds(ours.first_seconds)}
    yield first | _against_fastest(result, first=True)
    yield {"call": "warm", "jaxlogit": seconds(ours.seconds)} | _against_fastest(result)


def _pair(result: Result) -> Iterator[Line]:
    ours, other = result.rows
    yield {
        "work": result.title,
        "jaxlogit": seconds(ours.seconds),
        "beside": other.name,
        "its time": seconds(other.seconds),
        "ours over it": f"{_figure(ours.seconds / other.seconds)}x",
    }


def _figures(result: Result) -> Iterator[Line]:
    for target in result.targets:
        yield {"work": result.title, "measure": target.what, "result": _measured(target)}


def _check(result: Result) -> Iterator[Line]:
    yield {"check": result.title, "passed": result.log.strip().splitlines()[-1].strip("= ")}


_TABLES = {
    "real": ("Real data", _race),
    "simulated": ("Simulated data", _race),
    "first-calls": ("Batches and small fits", _both_calls),
    "hard": ("Hard problems", _race),
    "awkward": ("Awkward input", _pair),
    "transforms": ("Under JAX's transforms", _pair),
    "costs": ("Memory and reads", _figures),
    "gpu": ("GPU", _race),
    "checks": ("Checks on the device", _check),
}


def markdown(run: Run, *, full: bool = False) -> str:
    """The page's tables. What failed or was inaccurate is named under its table, with no time."""
    parts = [heading(run)]
    for group in dict.fromkeys([*_TABLES, *(result.group for result in run.results)]):
        title, lines = _TABLES.get(group, (group, _race))
        if results := [result for result in run.results if result.group == group]:
            sound = [line for result in results if not _trouble(result) for line in lines(result)]
            troubles = [f"- {r.title}: {_trouble(r)}" for r in results if _trouble(r)]
            parts += [f"## {title}", table(sound), "\n".join(troubles)]
    if full:
        parts += ["## Details", *map(details, run.results), verdicts(run)]
    return "\n\n".join(filter(None, parts))


def chart(runs: Sequence[Run], path: Path) -> None:
    """A bar for each headline row's warm speed-up."""
    from matplotlib.figure import Figure

    bars = {
        result.title: (fastest[2], f" {_against_fastest(result)['speed-up']}")
        for run in runs
        for result in run.results
        if result.group in ("real", "simulated", "first-calls", "gpu")
        if not _trouble(result) and (fastest := result.fastest())
    }
    ratios = [ratio for ratio, _ in bars.values()]
    figure = Figure(figsize=(9, 1 + 0.26 * len(bars)), layout="constrained")
    ax = figure.subplots()
    ax.barh(list(bars), [ratio - 1 for ratio in ratios], left=1)
    for place, (ratio, label) in enumerate(bars.values()):
        ax.text(max(ratio, 1), place, label, va="center")
    ax.axvline(1, color="grey", linewidth=1)
    limits = 0.8 * min([1, *ratios]), 1.8 * max([1, *ratios])
    ax.set(xscale="log", xlim=limits, ylim=(len(bars) - 0.4, -0.6))
    ax.set_xlabel("the fastest peer's time over jaxlogit's, warm")
    ax.xaxis.set_major_formatter("{x:g}x")
    ax.xaxis.set_minor_formatter("")
    figure.savefig(path, dpi=130)
