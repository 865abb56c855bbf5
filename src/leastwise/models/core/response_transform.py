"""The back-transformation of a response such as log(y) to the original scale of y."""

from dataclasses import dataclass, replace
from math import log
from typing import Any

import numpy as np

from leastwise.design.syntax import Call, Chain, Constant, Name, Node
from leastwise.design.variables import NumericVariable, Variable


@dataclass(frozen=True)
class ResponseTransform:
    """y itself, its square root, or a logarithm with y + offset = exp(rate * response)."""

    is_sqrt: bool = False
    rate: float = 0.0
    offset: float = 0.0

    @property
    def is_identity(self) -> bool:
        return not (self.is_sqrt or self.rate)

    def invert(self, values: np.ndarray) -> np.ndarray:
        """Apply the inverse transform, which preserves quantiles and so the limits of a prediction interval."""
        if self.rate:
            with np.errstate(over="ignore"):
                return np.expm1(self.rate * values) if self.offset == 1 else np.exp(self.rate * values) - self.offset
        return np.maximum(values, 0) ** 2 if self.is_sqrt else values

    def compute_mean(self, values: np.ndarray, variance: Any, smearing: float) -> np.ndarray:
        """Return the mean of y, which exceeds the inverse transform of `values` by a function of `variance`."""
        if self.rate:
            return self.invert(values + self.rate * variance / 2 + log(smearing) / self.rate)
        return self.invert(values) + variance if self.is_sqrt else values

    def compute_smearing_terms(self, residuals: np.ndarray, variance: Any) -> np.ndarray:
        """Return the terms whose average corrects `compute_mean` for non-normal errors (Duan's smearing)."""
        return np.exp(np.minimum(self.rate * residuals - self.rate**2 * variance / 2, 700))


_TRANSFORMS = {
    "log": ResponseTransform(rate=1.0),
    "log2": ResponseTransform(rate=log(2)),
    "log10": ResponseTransform(rate=log(10)),
    "log1p": ResponseTransform(rate=1.0, offset=1.0),
    "sqrt": ResponseTransform(is_sqrt=True),
}


def get_response_transform(response: Variable | None) -> ResponseTransform:
    match response:
        case NumericVariable(Call(function, ((_, operand),))) if function in _TRANSFORMS:
            transform = _TRANSFORMS[function]
            return (
                replace(transform, offset=transform.offset + _split_offset(operand)[1]) if transform.rate else transform
            )
    return ResponseTransform()


def get_predicted_name(response: Variable) -> str:
    """Return `y` for log(y) and log(y + 1), and the response's label if it has no inverse transform."""
    if isinstance(response, NumericVariable) and not (transform := get_response_transform(response)).is_identity:
        operand = response.expression.children[0]
        return NumericVariable(operand if transform.is_sqrt else _split_offset(operand)[0]).label
    return response.label


def get_log_operand_name(variable: Variable) -> str:
    """Return the label of a logarithm's operand, which percentage effects refer to."""
    match variable:
        case NumericVariable(Call(function, ((_, operand),))):
            return "1 + " * (function == "log1p") + NumericVariable(operand).label
    return variable.label


def _split_offset(node: Node) -> tuple[Node, float]:
    """Split `column + constant` into its two operands. Any other node has an offset of 0."""
    match node:
        case Chain((Name() as name, Constant(float(offset))) | (Constant(float(offset)), Name() as name), ("+",)):
            return name, offset
    return node, 0.0
