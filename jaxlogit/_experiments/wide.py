"""Wide ridge problems that share X are reduced to their rows' span once, and solved there."""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxlogit._problem import Inputs, Options, Solution
from jaxlogit._route.place import stays_on_device
from jaxlogit._route.plan import gains_from_row_span
from jaxlogit._run.concrete import to_host
from jaxlogit._solver.row_span import RowSpan


@np.errstate(all="ignore")  # bad values become statuses
def shared_span(inputs: Inputs, options: Options) -> RowSpan | None:
    """None if it would not help. `inputs` has the penalties of all members."""
    if stays_on_device(inputs, options) or not gains_from_row_span(inputs, options):
        return None
    return RowSpan.of(to_host(inputs), options)


def solve_in_span(
    span: RowSpan, solve: Callable[[Inputs, Options], Solution], members: Inputs, options: Options
) -> Solution:
    """`solve` takes the reduced members. Those left NOT_CONVERGED need all their columns."""
    with np.errstate(all="ignore"):
        members = to_host(members)
        reduced, loose = span.reduced(members, options)
        loose = dataclasses.replace(loose, route=loose.route._replace(row_span=False))
        return span.expanded(solve(reduced, loose), members, options)
