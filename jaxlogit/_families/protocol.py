"""What the rest of the package may ask of a family.

Rows lie on the last axis: `eta` is `(*shape, n)`, and `y` and `weights` are (n,). No formula may
subtract nearly equal numbers, for the test of separation needs tiny residuals to be accurate.
"""

from typing import Any, ClassVar, Protocol

from jaxlogit._xp import Array


class Family(Protocol):
    name: ClassVar[str]  # in saved files
    params: ClassVar[Any]  # the class of its parameters
    shift_invariant: ClassVar[bool]  # whether adding the same to all logits changes nothing
    most_curvature: ClassVar[float]  # of a row's loss, in any direction

    @property
    def n_classes(self) -> int | None:
        """The argument of `fit` that asks for this family."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one row's logits."""

    def mean(self, eta: Array) -> Array:
        """The probabilities."""

    def likeliest(self, eta: Array) -> Array:
        """(n,): labels."""

    def loss(self, eta: Array, y: Array) -> Array:
        """(n,): the negative log-likelihood, for autodiff."""

    def loss_and_residual(self, eta: Array, y: Array) -> tuple[Array, Array]:
        """The same, and its hand-derived derivative by the logits."""

    def variance(self, eta: Array) -> Array:
        """The diagonal of the second derivative."""

    def response(self, eta: Array, move: Array) -> Array:
        """The second derivative times `move`: the change in the probabilities, to first order."""

    def room(self, eta: Array) -> Array:
        """What a squared change in a probability is divided by, in Pearson's chi-squared."""

    def contrasts(self, eta: Array, moves: Array) -> Array:
        """Of `moves`, (*shape, n, m): those whose squares, times `room`, sum to their curvature."""

    def hessian(self, X: Any, eta: Array, weights: Array | None, float32: bool = False) -> Array:
        """By `theta.ravel()`, for the `Design` X. With `float32`, it may be summed in that."""

    def is_label(self, y: Array) -> Array: ...

    def class_shares(self, y: Array) -> Array:
        """(classes, n): how much of each row belongs to each class."""

    def class_logits(self, eta: Array) -> Array:
        """(classes, n): the same model in the form of a softmax."""

    def intercept_for(self, log_counts: Array) -> Array:
        """The fit with no columns, from the logarithm of each class's weight."""
