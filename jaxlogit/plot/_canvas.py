"""Axes, and labels that show the caller's text as it is."""

from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes

# Otherwise "$5 to $9" would be read as mathematics.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
GUIDE: dict[str, Any] = {"color": "0.5", "linewidth": 1, "linestyle": "--", "zorder": 1}
LEGEND_ENTRIES = 10  # as many as the default colours can tell apart


def axes(ax: Axes | None, *, rows: int = 0) -> Axes:
    """`ax`, or a new figure, which is as tall as `rows` labelled rows need."""
    if ax is not None:
        return ax
    from matplotlib import pyplot  # it chooses a backend, which given axes do not need

    size = (pyplot.rcParams["figure.figsize"][0], 1.6 + 0.28 * rows) if rows else None
    return pyplot.subplots(figsize=size, layout="constrained")[1]


def label_rows(ax: Axes, names: Sequence[str]) -> None:
    """Name the heights 0, 1, ..., from the top down."""
    ax.set_yticks(range(len(names)), names, **PLAIN)
    ax.set_ylim(len(names) - 0.5, -0.5)


def add_to_legend(ax: Axes, entries: Iterable[tuple[Artist, Any]], **placement: Any) -> None:
    """Entries that are there already stay, so that several calls can share axes."""
    entries, old = list(entries), ax.get_legend()
    if old is not None:
        kept = zip(old.legend_handles, old.get_texts(), strict=True)
        entries = [(handle, text.get_text()) for handle, text in kept if handle] + entries
    if not entries:
        return
    # The text goes in afterwards, because `legend` hides a label that starts with an underscore.
    handles = [handle for handle, _ in entries]
    legend = ax.legend(handles, ["-"] * len(entries), fontsize="small", **placement)
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=str(label), **PLAIN)


def add_legend_above(ax: Axes, entries: Sequence[tuple[Artist, str]]) -> None:
    """For pictures with no empty corner. Long labels get fewer columns."""
    columns = max(1, 90 // (8 + max((len(label) for _, label in entries), default=0)))
    add_to_legend(ax, entries, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns)


def expect(name: str, value: Any, kinds: Any, source: str) -> None:
    if not isinstance(value, kinds):
        raise TypeError(f"{name} must be the result of {source}, not a {type(value).__name__}.")
