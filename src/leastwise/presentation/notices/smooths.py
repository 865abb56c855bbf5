"""Templates for the notices of smooth terms."""

TEMPLATES = {
    "smooth_linear_part_aliased": (
        "Part of {term}, such as its straight line, duplicates other terms. Its edf and its test cover only the rest."
    ),
    "smooth_basis_exhausted": (
        "{term} uses nearly all of its basis ({edf:fixed 1} effective degrees of freedom), so the curve may be too "
        "smooth. Refit with a larger k than {k}."
    ),
    "smooth_not_estimable": "{term} does not vary, or other terms duplicate all of it, so it has no test.",
    "smooth_separates": (
        "{term} separates the classes almost perfectly. Only its penalty keeps it finite, so its size, intervals and "
        "test are unreliable, although the predicted classes are not."
    ),
    "covariance_withheld": (
        "The model file omits the covariance, from which a training row could be read. Predictions are unchanged, "
        "prediction intervals use the average uncertainty of the mean, and there are no confidence intervals."
    ),
    "smoothing_not_converged": (
        "The smoothing parameters did not reach the REML optimum, so the curves may be too smooth or too rough. "
        "The coefficients are the best for the values reached."
    ),
}
