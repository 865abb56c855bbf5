"""The preconditioned conjugate gradient method."""

from collections.abc import Callable, Iterator

import numpy as np

from leastwise.solvers.arrays import Floats

type Operator = Callable[[Floats], Floats]


def iterate_conjugate_gradients(
    multiply: Operator, rhs: Floats, preconditioner: Floats | Operator, diagonal: Floats | None = None
) -> Iterator[tuple[Floats, Floats, float]]:
    """Yield the solution of A x = `rhs` and its residual, both updated in place, and the relative residual norm.

    `multiply` applies the positive semi-definite A. Iteration ends at a direction whose curvature is not positive or,
    given A's `diagonal`, is within rounding error of zero. An array as `preconditioner` is a diagonal matrix.
    """
    apply_preconditioner = preconditioner if callable(preconditioner) else preconditioner.__mul__
    solution, residual, direction = np.zeros(len(rhs)), rhs.copy(), apply_preconditioner(rhs)
    squared_norm = initial_squared_norm = np.dot(residual, direction)
    yield solution, residual, 1.0
    while squared_norm > 0:
        curvature = np.dot(direction, product := multiply(direction))
        if not curvature > (0 if diagonal is None else 1e-14 * np.dot(diagonal * direction, direction)):
            return
        solution += squared_norm / curvature * direction
        residual -= squared_norm / curvature * product
        scaled = apply_preconditioner(residual)
        squared_norm, previous = np.dot(residual, scaled), squared_norm
        direction = scaled + squared_norm / previous * direction
        yield solution, residual, float(squared_norm / initial_squared_norm) ** 0.5
