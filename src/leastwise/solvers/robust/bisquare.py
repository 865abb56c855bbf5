"""Tukey's bisquare loss, scaled to a maximum of 1, as a function of u = residual / radius.

The radius is a tuning constant times the scale.
"""

import numpy as np

S_TUNING = 1.54764  # a breakdown point of 50%, and a consistent scale for normal errors
M_TUNING = 4.685061  # an efficiency of 95% for normal errors


def compute_complements(residuals: np.ndarray, radius: np.ndarray | float) -> np.ndarray:
    """Return t = max(1 - u², 0). The loss is 1 - t³, its slope 6 u t², and the robustness weight t².

    The second derivative of the loss, relative to its value at zero, is t² - 4 t (1 - t).
    """
    u = np.asarray(residuals * (1 / radius))
    np.square(u.clip(-1, 1, out=u), out=u)
    return np.subtract(1.0, u, out=u)
