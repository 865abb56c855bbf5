"""An average effect is compared with the mean difference between `predict` on the changed and the original rows."""

import numpy as np
import pandas as pd
import pytest
from helpers import approx
from scipy import special

import leastwise as lw


def simulate_data(row_count=400):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"income": rng.lognormal(10, 1.5, row_count), "share": np.linspace(0, 1, row_count)})
    data["flag"], data["visits"] = rng.random(row_count) < 0.5, rng.geometric(0.1, row_count) - 1
    eta = np.log(data.income) - 14 + 8 * data.share
    data["gappy"] = data.income.mask(rng.random(row_count) < 0.2)
    return data.assign(event=rng.random(row_count) < special.expit(eta), y=eta + rng.standard_normal(row_count))


@pytest.mark.parametrize(
    ("model", "formula", "name", "apply_step"),
    [
        (lw.logistic, "event ~ log(income) + share", "income", lambda x, step: x * step),
        (lw.logistic, "event ~ log1p(visits) + share", "visits", lambda x, step: (1 + x) * step - 1),
        (lw.logistic, "event ~ log(income) + share", "share", np.add),
        (lw.ols, "y ~ log(income) * flag", "income", lambda x, step: x * step),
        (lw.ols, "y ~ I(income^0.1)", "income", np.add),
        (lw.logistic, "event ~ fill(log(gappy))", "gappy", lambda x, step: x * step),
    ],
)
def test_a_curved_mean_is_averaged_over_the_whole_step(model, formula, name, apply_step):
    fit = model(formula, data := simulate_data())
    [average] = [sentence for sentence in lw.explain(fit).averages if sentence.feature == name]
    rows = data.dropna(subset=name)
    changed = rows.assign(**{name: apply_step(rows[name], average.step)})
    assert average.estimate == approx(np.mean(fit.predict(changed) - fit.predict(rows)), rel=1e-7)
    assert average.low < average.estimate < average.high
