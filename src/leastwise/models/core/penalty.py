"""The options of a penalty, validated once."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from leastwise.errors import LeastwiseError, Option, require_choice

KINDS = ("ridge", "lasso", "elastic_net")


@dataclass(frozen=True)
class PenaltySpec:
    """The penalty alpha (l1_ratio Σ|b| + (1 - l1_ratio) Σb²/2), and the candidates for alpha."""

    kind: str  # the model's name; "ridge" also doubles alpha, so that its penalty is alpha Σb²
    l1_ratio: float
    loss: str  # whether the penalty is added to the "mean" or to the "sum" of the family's loss
    standardize: bool
    alphas: tuple[float, ...] | None = None  # None: a grid scaled to the data

    def __post_init__(self) -> None:
        require_choice("kind", self.kind, KINDS)
        require_choice("loss", self.loss, ("sum", "mean"))
        if not isinstance(self.l1_ratio, Real) or not 0 <= float(self.l1_ratio) <= 1:
            raise LeastwiseError(t"{Option('l1_ratio', self.l1_ratio)} must lie between 0 (ridge) and 1 (lasso).")
        if not isinstance(self.standardize, bool | np.bool_):
            raise LeastwiseError(t"{Option('standardize', self.standardize)} must be True or False.")
        object.__setattr__(self, "l1_ratio", float(self.l1_ratio))
        object.__setattr__(self, "standardize", bool(self.standardize))
        if self.alphas is not None:
            object.__setattr__(self, "alphas", tuple(parse_alphas("alpha", self.alphas).tolist()))

    @staticmethod
    def from_options(kind: str, l1_ratio: Any, loss: Any, standardize: Any, alpha: Any) -> PenaltySpec:
        """Build the spec from the public options: `alpha` is a number, a list of numbers, or None or "cv"."""
        return PenaltySpec(
            kind, l1_ratio, loss, standardize, None if isinstance(alpha, str) and alpha == "cv" else alpha
        )

    @property
    def selects_alpha(self) -> bool:
        """Whether cross-validation chooses alpha."""
        return self.alphas is None or len(self.alphas) > 1


def parse_alphas(option: str, value: Any) -> np.ndarray:
    """Return the value of `option` as a vector of one or more finite, non-negative alphas."""
    alphas = np.atleast_1d(np.asarray(value))
    if alphas.dtype.kind not in "fiu" or alphas.ndim != 1 or not len(alphas):
        raise LeastwiseError(
            t"{Option(option, value)} must be a number or a list of numbers. "
            t"For a grid scaled to the data, use {Option(option, 'cv' if option == 'alpha' else None)}."
        )
    if (is_invalid := ~(np.isfinite(alphas) & (alphas >= 0))).any():
        raise LeastwiseError(t"{Option(option, float(alphas[is_invalid][0]))} must be finite and not negative.")
    return alphas.astype(float)
