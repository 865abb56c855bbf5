"""Each model on two Dask workers equals the fit of a frame, and does not change when a worker is lost midway."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, SchedulerPlugin
from scipy.special import expit

import leastwise as lw

ROW_COUNT = 300
POISSON, TRIALS = {"family": "poisson"}, {"family": "binomial", "trials": "trials"}
MODELS = [
    (lw.ols, "y ~ x", {"weights": "trials"}),
    (lw.ols, "y ~ x", {"cluster": "unit"}),
    (lw.ols, "y ~ x", {"cluster": ["unit", "period"]}),
    (lw.ols, "y ~ z", {"se": "HAC"}),
    (lw.ols, "y ~ z", {"corr": "ar1"}),
    (lw.logistic, "flag ~ x", {"firth": True}),
    (lw.mixed, "y ~ x + (z | unit)", {}),
    (lw.fit_glm, "count ~ x + offset(log(trials))", POISSON),
    (lw.fit_glm, "count ~ x", {"family": "negative_binomial"}),
    (lw.fit_glm, "amount ~ x", {"family": "gamma", "cluster": "unit"}),
    (lw.fit_glm, "count ~ x", {"family": "tweedie"}),
    (lw.fit_glm, "successes ~ x", TRIALS | {"link": "probit"}),
    (lw.ols, "y ~ x + s(z)", {}),
    (lw.fit_glm, "amount ~ te(x, z, k=3)", {"family": "gamma"}),
    (lw.ols, "y ~ x | unit + period", {"cluster": "unit"}),
    (lw.fit_glm, "count ~ x | unit", POISSON),
    (lw.ols, "y ~ x | unit | price ~ z", {}),
    (lw.mixed, "successes ~ x + (1 | unit)", TRIALS),
    (lw.gee, "count ~ x", POISSON | {"groups": "unit"}),
    (lw.fit_quantile, "y ~ x", {"quantile": 0.8}),
    (lw.fit_robust, "y ~ x", {}),
]


def simulate_table():
    """Units span the partitions, and x has missing values."""
    rng = np.random.default_rng(0)
    x, z, errors = rng.standard_normal((3, ROW_COUNT))
    period, unit = np.divmod(np.arange(ROW_COUNT), 20)
    eta, trials = x / 2 + np.sin(z) + np.sin(unit), rng.integers(3, 12, ROW_COUNT)
    amount, x[::50] = np.exp(eta) * rng.gamma(3, 1, ROW_COUNT), np.nan
    columns = {"x": x, "z": z, "unit": unit, "period": period, "trials": trials, "price": z + errors, "y": eta + errors}
    responses = {"amount": amount, "count": rng.poisson(amount), "successes": rng.binomial(trials, expit(eta))}
    return pd.DataFrame(columns | responses | {"flag": eta + errors > 0})


TABLE = simulate_table()


class WorkerLoss(SchedulerPlugin):
    """Counts finished tasks. At `task_limit`, removes the worker that finished the last, with every result it holds."""

    def __init__(self, scheduler):
        self.scheduler, self.task_count, self.task_limit, self.lost_workers = scheduler, 0, None, []

    def transition(self, key, start, finish, *args, worker=None, **kwargs):
        if (start, finish) == ("processing", "memory"):
            self.task_count += 1
            if self.task_count == self.task_limit:
                self.lost_workers.append(worker)
                self.scheduler.loop.add_callback(self.scheduler.remove_worker, worker, stimulus_id="worker-loss")


@pytest.fixture
def client():
    options = {"dashboard_address": None, "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    cluster = LocalCluster(n_workers=2, processes=False, protocol="tcp://", host="127.0.0.1", **options)
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.mark.parametrize(("model", "formula", "options"), MODELS)
def test_fit_after_a_worker_failure_equals_the_in_memory_fit(client, model, formula, options):
    expected, loss = model(formula, TABLE, **options), WorkerLoss(client.cluster.scheduler)
    loss.task_limit = 12  # after the first rows and the row counts, during the passes
    client.cluster.scheduler.add_plugin(loss)
    with dask.config.set(scheduler=client):
        fit = model(formula, dd.from_pandas(TABLE, npartitions=2), **options)
        assert len(loss.lost_workers) == 1
        np.testing.assert_allclose(fit.predict(TABLE), expected.predict(TABLE), rtol=1e-5)
    assert loss.lost_workers[0] not in client.nthreads()
    assert dict(fit.se) == pytest.approx(dict(expected.se), rel=1e-5)
