"""Wide ridge problems that share X are reduced to their rows' span once, and solved there."""

from collections.abc import Callable

from jaxlogit._problem import Inputs, Options, Solution
from jaxlogit._route.place import stays_on_device
from jaxlogit._route.plan import gains_from_row_span
from jaxlogit._run.concrete import to_host
from jaxlogit._solver.row_span import RowSpan
from jaxlogit._storage.threads import host_threads


def shared_span(inputs: Inputs, options: Options) -> RowSpan | None:
    """None if it would not help. `inputs` has the penalties of all members."""
    if stays_on_device(inputs, options) or not gains_from_row_span(inputs, options):
        return None
    with host_threads():  # NumPy's and SciPy's own would slow each other
        return RowSpan.of(to_host(inputs), options)


def solve_in_span(
    span: RowSpan, solve: Callable[[Inputs, Options], Solution], members: Inputs, options: Options
) -> Solution:
    """`solve` takes the reduced members. Those left NOT_CONVERGED need all their columns."""
    members = to_host(members)
    with host_threads():
        reduced, loose = span.reduced(members, options)
        return span.expanded(solve(with_counted_rows(reduced, options), loose), members, options)


def with_counted_rows(members: Inputs, options: Options) -> Inputs:
    """Without the rows that no member weighs, such as held-out ones. The rest span less."""
    data = members.data
    if data.weights is None or data.weights.ndim > 1 or data.y.ndim > 1 or data.offset is not None:
        return members
    kept = (data.weights != 0) | ~options.family.is_label(data.y)
    return members._replace(data=data.map(lambda part: part[kept])) if kept.any() else members
