"""The relative costs of a gradient and a Hessian. They choose the path solver's steps, never its stopping rule."""

from dataclasses import dataclass

_MAX_CHEAP_HESSIAN_COST = 50_000  # rows times squared coefficients
_SAMPLE_ROWS_PER_COEFFICIENT = 150
_SAMPLE_STRIDES = (1, 3, 11, 17)  # primes, which seldom match a period in the order of the rows


@dataclass(frozen=True)
class CostModel:
    row_count: int
    column_count: int
    stored_count: int  # of the values of the design
    predictor_count: int
    is_in_memory: bool

    @property
    def coefficient_count(self) -> int:
        """With several linear predictors the reference level has coefficients too."""
        return self.column_count * (self.predictor_count + (self.predictor_count > 1))

    @property
    def is_hessian_cheap(self) -> bool:
        """Whether a pass with a Hessian costs little more than one without."""
        return not self.is_in_memory or self.row_count * self.coefficient_count**2 <= _MAX_CHEAP_HESSIAN_COST

    def choose_sample_stride(self) -> int:
        """Return the largest stride over the rows that still gives a useful estimate of the Hessian."""
        max_stride = self.row_count // (_SAMPLE_ROWS_PER_COEFFICIENT * self.coefficient_count)
        return max(stride for stride in _SAMPLE_STRIDES if stride <= max(max_stride * self.is_in_memory, 1))

    def estimate_hessian_cost(self, active_count: int) -> float:
        """Return the cost of a Hessian on `active_count` columns, in steps without one."""
        width = self.stored_count / self.row_count * active_count / self.column_count
        pair_count = self.predictor_count * (self.predictor_count + 1) / 2
        return 0.045 * self.row_count * pair_count * width * (width + 60) / self._step_nanoseconds

    def estimate_newton_cost(self, active_count: int) -> float:
        """Return the cost of that Hessian and of three factorisations of it, in the same unit."""
        size = self.coefficient_count * active_count / self.column_count
        return self.estimate_hessian_cost(active_count) + 3 * 0.03 * size**2 * (size + 800) / self._step_nanoseconds

    @property
    def _step_nanoseconds(self) -> float:
        """The time of a step without a Hessian. This and the other factors are measured, on one core."""
        cell_count = self.predictor_count * (self.stored_count + 35 * self.row_count)
        return 0.6 * cell_count + 50 * self.coefficient_count + 2e5
