"""Time leastwise and its peers: `python benchmarks/run.py [suite[.case] ...]`. Prints a Markdown table."""

import sys
from importlib import import_module

SUITES = (
    "ols",
    "covariance",
    "plots",
    "files",
    "selection",
    "checks",
    "lasso",
    "grouped",
    "logistic",
    "glm",
    "robust",
    "panels",
    "smooths",
    "questions",
    "components",
    "adapters",
    "analyze",
)


def main(selection: list[str]) -> None:
    print("| Workload | leastwise | Peer | Peer's time | Result | Target |\n|---|---|---|---|---|---|")
    for name in selection or SUITES:
        suite, _, case_name = name.partition(".")
        for case in import_module(f"bench_{suite}").CASES:
            if case_name in ("", case.__name__.removeprefix("benchmark_")):
                case()


if __name__ == "__main__":
    main(sys.argv[1:])
