"""The rule that turns a p-value and an effect size into a verdict."""

from dataclasses import dataclass

from leastwise.diagnostics.records import Verdict

SIGNIFICANCE_LEVEL = 0.01
ONE_SIDED_Z = 1.645  # standard errors to a one-sided 95% bound


@dataclass(frozen=True)
class Threshold:
    """An effect is a violation from `material`. To pass, the data must also rule out the larger effect `serious`."""

    material: float
    serious: float

    def get_verdict(self, p_value: float, effect: float, upper_bound: float) -> Verdict:
        """`upper_bound` is a one-sided 95% bound on the effect."""
        if effect >= self.material:
            return "violated" if p_value < SIGNIFICANCE_LEVEL else "unclear"
        return "ok" if upper_bound < self.serious else "unclear"
