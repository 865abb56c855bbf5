"""Step halving, for the solvers that cannot use the damped Newton loop of `solvers.glm.newton`."""

from collections.abc import Callable


def halve_step[Trial](
    evaluate: Callable[[float], Trial], is_acceptable: Callable[[float, Trial], bool], max_trials: int = 30
) -> tuple[float, Trial] | None:
    """Return the first of the fractions 1, 1/2, 1/4, ... of a step that is acceptable, with its trial; or else None.

    `evaluate` takes a fraction, and `is_acceptable` takes that fraction and what `evaluate` returned for it.
    """
    for halving_count in range(max_trials):
        if is_acceptable(fraction := 0.5**halving_count, trial := evaluate(fraction)):
            return fraction, trial
    return None
