"""Write docs/api.md from the docstrings: `python docs/build_api.py`.

Each public name gets its signature and the first paragraph of its docstring. A field of a record is described by the
comment at the end of its line.
"""

import inspect
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import leastwise as lw
import leastwise.sklearn

PAGE = Path(__file__).with_name("api.md")

# The functions that fit a model, in the order of the page.
MODELS = (
    "ols elastic_net ridge lasso path logistic fit_glm mixed gee fit_quantile fit_robust errors_in_variables york "
    "pcr pls lda select curve exponential allometric growth"
)

# Results also have members for the layers above them, so those meant for users are named here.
RESULTS = {
    "api.fits:Fit": "coef se stats notes terms anova rows predict intervals get_covariance "
    "get_variance_inflation get_fixed_effects save",
    "api.fits:LeastSquaresFit": "loss_history",
    "api.fits:PenalisedFit": "alpha dropped curve path stability",
    "api.fits:ClassFit": "classes probabilities classify intervals odds_ratios confusion",
    "api.fits:LogisticFit": "anova",
    "api.fits:GlmFit": "anova",
    "api.fits:PenalisedLogisticFit": "alpha dropped curve path stability",
    "api.fits:MixedFit": "variance_components correlations random_effects predict intervals",
    "api.fits:OnComponents": "components loadings scores cross_validation",
    "api.fits:SelectedFit": "chosen rejected",
    "api.fits:CurveFit": "degree degrees",
    "api.paths:Path": "alphas terms coefs intercepts table",
    "api.selection:NestedTest": "statistic df df_resid p_value",
    "presentation.diagnostics.checks:Checks": "violated table to_dict",
    "presentation.diagnostics.checks:Check": "verdict message test p_value effect remedy features handled_by",
    "presentation.explanations.explanation:Explanation": "sentences about averages anchors table importance curve "
    "fidelity stability",
    "presentation.analysis.result:Analysis": "baseline fit decisions steps findings moved baseline_checks checks "
    "held_out code get_feature_effects to_dict",
    "presentation.evaluation:Evaluation": "metrics calibration drift passed to_dict",
    "api.comparison:Comparison": "table best ties line_is_enough verdict baseline",
    "api.growth:Growth": "best fit fits table",
    "presentation.tables.side_by_side:SideBySide": "text markdown html latex csv save",
}


def get_summary(name: str, docstring: str | None) -> str:
    """Return the first paragraph of `docstring`, on one line."""
    if not docstring or docstring.startswith(f"{name}("):  # a dataclass generates such a docstring
        raise ValueError(f"{name} is public, so it needs a docstring or, if it is a field, a comment.")
    return " ".join(inspect.cleandoc(docstring).partition("\n\n")[0].split())


def format_signature(name: str, function: Callable[..., Any]) -> str:
    """Return the signature without its annotations."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return f"{name}{inspect.Signature([each.replace(annotation=each.empty) for each in parameters])}"


def find_result_name(kind: Any) -> str:
    """Return the name of the nearest class in the MRO of `kind` that has a section, or an empty string."""
    names = {path.partition(":")[2] for path in RESULTS}
    return next((each.__name__ for each in getattr(kind, "__mro__", ()) if each.__name__ in names), "")


def format_callable(name: str, function: Callable[..., Any]) -> str:
    text = get_summary(name.rpartition(".")[2], function.__doc__)
    returned = inspect.get_annotations(function).get("return")
    if kinds := dict.fromkeys(filter(None, map(find_result_name, getattr(returned, "__args__", [returned])))):
        text += " Result: " + " or ".join(f"`{kind}`" for kind in kinds) + "."
    return f"- **`{name}`**`{format_signature('', function)}`<br>{text}"


def format_callables(module: Any, prefix: str, names: list[str]) -> str:
    return "\n".join(format_callable(prefix + name, getattr(module, name)) for name in names)


def list_functions(module: Any) -> list[str]:
    return [name for name in sorted(module.__all__) if inspect.isfunction(getattr(module, name))]


def format_member(kind: type, name: str) -> str:
    kind = next(each for each in kind.__mro__ if name in vars(each) or name in inspect.get_annotations(each))
    if name in inspect.get_annotations(kind):
        found = re.search(rf"^    {name}: .*  # (.+)$", inspect.getsource(kind), re.MULTILINE)
        comment = get_summary(f"{kind.__name__}.{name}", found and found[1])
        return f"  - `{name}`: {comment[0].upper()}{comment[1:]}."
    value = vars(kind)[name]
    label = format_signature(name, value) if inspect.isfunction(value) else name
    return f"  - `{label}`: {get_summary(f'{kind.__name__}.{name}', value.__doc__)}"


def format_result(path: str, members: str) -> str:
    kind = resolve_name(f"leastwise.{path}")
    summary = get_summary(kind.__name__, kind.__doc__)
    if parent := find_result_name(kind.__bases__[-1]):
        summary += f" It extends `{parent}`."
    return "\n".join([f"- **`{kind.__name__}`**: {summary}", *(format_member(kind, name) for name in members.split())])


def generate_blocks() -> Iterator[str]:
    models = MODELS.split()
    yield "# API reference"
    yield (
        "Every public name, written from the docstrings by `python docs/build_api.py`. `help(lw.ols)` describes each\n"
        "parameter, and [the guides](../README.md#manual) give the methods. `lw` stands for `import leastwise as lw`."
    )
    yield "## Models"
    yield format_callables(lw, "lw.", models)
    yield "## Functions"
    yield format_callables(lw, "lw.", [name for name in list_functions(lw) if name not in models])
    yield "`lw.LeastwiseError` is a `ValueError`. " + get_summary("LeastwiseError", lw.LeastwiseError.__doc__)
    yield "## Results"
    yield "Each prints as text, and shows as HTML in a notebook."
    yield "\n".join(format_result(path, members) for path, members in RESULTS.items())
    for title, module, prefix, names in (
        ("Plots", lw.plot, "lw.plot.", list_functions(lw.plot)),
        ("Metrics", lw.metrics, "lw.metrics.", list_functions(lw.metrics)),
        ("Adapters", leastwise.sklearn, "leastwise.sklearn.", leastwise.sklearn.__all__),
    ):
        yield f"## {title}"
        yield get_summary(title, module.__doc__)
        yield format_callables(module, prefix, names)


def build_page() -> str:
    return "\n\n".join(generate_blocks()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(build_page(), encoding="utf-8")
