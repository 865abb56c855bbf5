"""Two-stage least squares, with the tests of its instruments.

Every stage and test is a regression among linear combinations of the columns of `WithinColumns`. A combination is a
vector of q loadings.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import nan

import numpy as np
from scipy import linalg, special

from leastwise.design.dataset import Dataset
from leastwise.errors import LeastwiseError, format_list
from leastwise.formatting import format_count
from leastwise.inference.anderson_rubin import AndersonRubinTest
from leastwise.inference.covariance import CovarianceSpec
from leastwise.inference.degrees_of_freedom import JointTest
from leastwise.inference.estimate import Estimate
from leastwise.models.absorbed.least_squares import create_within_fit
from leastwise.models.absorbed.regression import WithinRegression
from leastwise.models.absorbed.result import WithinPart
from leastwise.models.absorbed.within import WithinColumns, list_column_names
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.spec import ModelSpec
from leastwise.models.linear.row_weights import resolve_weight_type
from leastwise.notices import Notice


def get_weak_threshold(instrument_count: int) -> float:
    """Return the first-stage F below which Wald tests are omitted. The bias of 2SLS grows with the count."""
    return 20.0 + 3 * instrument_count


def get_strong_threshold(instrument_count: int) -> float:
    """Return the first-stage F from which the t interval is used alone. Coverage is then over 94.5% at any strength."""
    return 85.0 + 20 * instrument_count


@dataclass(frozen=True, eq=False)
class _Stages:
    dataset: Dataset
    within: WithinColumns
    endogenous: np.ndarray  # indices among the q columns, as are `exogenous` and `excluded`
    exogenous: np.ndarray
    excluded: np.ndarray

    @staticmethod
    def from_dataset(dataset: Dataset) -> _Stages:
        design, within = dataset.recipe.design, WithinColumns.from_dataset(dataset)
        labels = np.repeat([term.label for term in design.terms], [len(span) for span in design.spans])
        is_endogenous = np.isin(labels, dataset.recipe.endogenous)
        excluded = np.arange(len(labels), len(within.means) - 1)
        return _Stages(dataset, within, np.flatnonzero(is_endogenous), np.flatnonzero(~is_endogenous), excluded)

    @property
    def intercept(self) -> int:
        return int(self.dataset.recipe.design.intercept)

    @cached_property
    def columns(self) -> np.ndarray:
        """The loadings of the columns themselves."""
        return np.eye(len(self.within.means))

    @property
    def regressors(self) -> np.ndarray:
        return self.columns[:, : len(self.endogenous) + len(self.exogenous)]

    @property
    def instruments(self) -> np.ndarray:
        return self.columns[:, [*self.exogenous, *self.excluded]]

    def regress(self, regressors: np.ndarray, response: np.ndarray) -> WithinRegression:
        """Solve a regression whose columns take the names of the design's, and then of the instruments."""
        names = list_column_names(self.dataset.recipe)[: regressors.shape[1]]
        names += [f"(column {k})" for k in range(len(names), regressors.shape[1])]
        return WithinRegression.solve(self.within, self.dataset, names, np.column_stack([regressors, response]))

    def get_slopes(self, regression: WithinRegression) -> np.ndarray:
        return regression.solution.design_coef[self.intercept :]

    def estimate_reduced_form(self, response: np.ndarray, spec: CovarianceSpec) -> tuple[Estimate, np.ndarray]:
        """Return the regression of `response` on all instruments, and the contrasts of the excluded ones."""
        estimate = self.regress(self.instruments, response).compute_estimate(spec)[0]
        retained = estimate.basis.retained
        return estimate, estimate.basis.build_contrasts(retained[retained >= self.intercept + len(self.exogenous)])


def fit_two_stage(spec: ModelSpec, dataset: Dataset) -> FittedModel:
    dataset = resolve_weight_type(spec, dataset)
    stages = _Stages.from_dataset(dataset)
    regressors, response = stages.regressors, stages.columns[:, -1]
    _require_identified(stages, len(stages.excluded) >= min(len(stages.endogenous), 1))
    ordinary, projected = stages.regress(regressors, response), regressors.copy()
    for column in stages.endogenous:
        first_stage = stages.regress(stages.instruments, regressors[:, column])
        first_stage.require_residual_df()
        projected[:, column] = np.dot(stages.instruments, stages.get_slopes(first_stage))
    second_stage = stages.regress(projected, response)
    _require_identified(stages, np.array_equal(second_stage.system.basis.retained, ordinary.system.basis.retained))
    slopes = stages.get_slopes(second_stage)
    residual = response - np.dot(regressors, slopes)
    # This response has the same coefficients, and the structural residuals, so any sandwich of it is that of 2SLS.
    final = stages.regress(projected, residual + np.dot(projected, slopes))
    inference = final.compute_estimate(spec.covariance)
    fit = create_within_fit(spec, dataset, final, inference, final.rss, ordinary.solution.tss)
    covariance_spec = replace(inference[1], cluster_counts=())
    strengths = _test_first_stages(stages, final, covariance_spec)
    statistics = {"first_stage_f": float(np.min([test.statistic for test in strengths.values()] or nan))}
    if len(strengths) > 1:
        statistics |= {f"first_stage_f[{fit.coefficient_names[k]}]": test.statistic for k, test in strengths.items()}
    if final.rss and strengths:
        identified = np.array(list(strengths)) - stages.intercept
        statistics |= _test_overidentification(stages, residual, identified, covariance_spec)
        statistics |= _test_exogeneity(stages, projected[:, identified], covariance_spec)
    part, notices = fit.require_part(WithinPart), []
    is_single = len(strengths) == 1
    weak = tuple(k for k, test in strengths.items() if not test.statistic >= get_weak_threshold(test.df))
    mild = tuple(k for k, test in strengths.items() if is_single and test.statistic < get_strong_threshold(test.df))
    if final.rss and (columns := weak or mild):
        test = _build_anderson_rubin(stages, residual, columns[0], fit, strengths, covariance_spec)
        if weak or test is not None:
            part = replace(part, weak_columns=columns, anderson_rubin=test, allows_wald=not weak)
        parameters = {"columns": tuple(fit.coefficient_names[k] for k in columns), "f": statistics["first_stage_f"]}
        if weak:
            statistics |= {"f_statistic": nan, "f_p_value": nan}  # the Wald test of all terms has no valid size
            notices.append(Notice("weak_instruments", parameters | {"has_test": test is not None}))  # type: ignore[arg-type]
        elif test is not None:
            notices.append(Notice("moderate_instruments", parameters))  # type: ignore[arg-type]
    if statistics.get("overidentification_p_value", 1) < 0.05:
        notices.append(Notice("instruments_disagree", {"p_value": statistics["overidentification_p_value"]}))
    return replace(fit, part=part, statistics={**fit.statistics, **statistics}, notices=(*fit.notices, *notices))


def _require_identified(stages: _Stages, is_identified: bool) -> None:
    if is_identified:
        return
    names = list_column_names(stages.dataset.recipe)
    endogenous, excluded = ([names[k] for k in columns] for columns in (stages.endogenous, stages.excluded))
    given = f"it has {format_list(excluded)}" if excluded else "it has none"
    raise LeastwiseError(
        f"Too few instruments for {format_list(endogenous)}: the model needs "
        f"{format_count(len(endogenous), 'instrument')} that the exogenous terms and fixed effects do not determine, "
        f"and {given}. Add instruments after the second ~."
    )


def _test_first_stages(stages: _Stages, final: WithinRegression, spec: CovarianceSpec) -> dict[int, JointTest]:
    """Return the Sanderson-Windmeijer conditional F of each endogenous design column; for one, the first-stage F."""
    basis, tests = final.system.basis, {}
    columns = np.intersect1d(stages.endogenous + stages.intercept, basis.retained)
    # Column j of the inverse Gram matrix is the residual of projected column j on the others, up to scale.
    residuals = basis.to_design_coef(final.solution.bread @ basis.build_contrasts(columns).T)
    for column, loadings in zip(columns.tolist(), residuals.T, strict=True):
        response = np.dot(stages.regressors, loadings[stages.intercept :] / loadings[column])
        estimate, contrasts = stages.estimate_reduced_form(response, spec)
        test, df = estimate.test_contrasts(contrasts), len(contrasts) - len(columns) + 1
        is_exact = estimate.covariance is not None and not estimate.covariance.any()
        tests[column] = test._replace(statistic=np.inf if is_exact else test.statistic * len(contrasts) / df)
    return tests


def _test_overidentification(
    stages: _Stages, residual: np.ndarray, identified: np.ndarray, spec: CovarianceSpec
) -> dict[str, float]:
    """Return Sargan's test for classical errors, and otherwise the Wald form of Hansen's."""
    regression = stages.regress(stages.instruments, residual)
    retained = regression.system.basis.retained
    df = int(np.count_nonzero(retained >= stages.intercept + len(stages.exogenous))) - len(identified)
    if df <= 0:
        return {}
    if spec.is_classical:
        count = stages.dataset.observation_count - stages.within.absorbed_count
        statistic = count * (1 - regression.solution.rss / regression.solution.tss)
        p_value = float(special.chdtrc(df, max(statistic, 0)))
    else:
        estimate, contrasts = stages.estimate_reduced_form(residual, spec)
        first_stages = [stages.regress(stages.instruments, stages.columns[:, k]).solution.coef for k in identified]
        scales = np.sqrt(np.vecdot(contrasts @ regression.solution.bread, contrasts))
        directions = np.dot(first_stages, contrasts.T) / scales
        complement = linalg.null_space(directions / np.linalg.norm(directions, axis=1, keepdims=True))
        test = estimate.test_contrasts((complement.T / scales) @ contrasts)
        statistic, p_value = test.statistic * df, test.p_value
    return {"overidentification": statistic, "overidentification_df": df, "overidentification_p_value": p_value}


def _test_exogeneity(stages: _Stages, projected: np.ndarray, spec: CovarianceSpec) -> dict[str, float]:
    """Return the Wu-Hausman test, which adds the first stages' fitted values to the least-squares regression."""
    regression = stages.regress(np.hstack([stages.regressors, projected]), stages.columns[:, -1])
    if regression.df <= 0:
        return {}
    start = stages.intercept + stages.regressors.shape[1]
    test = regression.compute_estimate(spec)[0].test_coefficients(range(start, start + projected.shape[1]))
    return {"wu_hausman": test.statistic, "wu_hausman_p_value": test.p_value}


def _build_anderson_rubin(
    stages: _Stages,
    residual: np.ndarray,
    column: int,
    fit: FittedModel,
    strengths: dict[int, JointTest],
    spec: CovarianceSpec,
) -> AndersonRubinTest | None:
    """Return None for several endogenous columns, or where the excluded instruments' covariance is singular."""
    if len(strengths) > 1 or np.isnan((strength := strengths[column]).statistic):
        return None

    def estimate_excluded(response: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        estimate, contrasts = stages.estimate_reduced_form(response, spec)
        assert estimate.covariance is not None
        return contrasts @ estimate.coef, contrasts @ estimate.covariance @ contrasts.T

    feature, table = stages.columns[:, column - stages.intercept], fit.estimate.compute_coefficient_table()
    residual_coef, residual_covariance = estimate_excluded(residual)
    feature_coef, feature_covariance = estimate_excluded(feature)
    wald = feature_coef @ np.linalg.solve(feature_covariance, feature_coef)
    if not (scale := float(np.mean(residual_covariance.diagonal() / feature_covariance.diagonal())) ** 0.5) > 0:
        return None
    feature_covariance = scale**2 * feature_covariance
    between = (estimate_excluded(residual + scale * feature)[1] - residual_covariance - feature_covariance) / 2
    return AndersonRubinTest(
        float(table["estimate"][column]),
        scale,
        np.array([residual_coef, scale * feature_coef]),
        np.array([residual_covariance, between, feature_covariance]),
        float(strength.statistic / wald),
        strength.df_resid,
        float(table["std_error"][column]),
        float(table["df"][column]),
    )
