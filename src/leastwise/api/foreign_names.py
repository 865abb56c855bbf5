"""The equivalents of the attributes that fits have in statsmodels, scikit-learn and R."""

_NAMES_BY_EQUIVALENT = {
    "print(fit)": "summary summary2",
    "fit.coef": "params coef_ coefficients coefs fe_params",
    "fit.coef['Intercept']": "intercept_ intercept",
    "fit.se": "bse std_errors stderr",
    "fit.terms()['p_value']": "pvalues p_values pvalue",
    "fit.terms()['statistic']": "tvalues tstats",
    "the conf_low and conf_high of fit.terms()": "conf_int confint",
    "fit.get_covariance()": "cov_params vcov cov",
    "fit.stats['r2']": "rsquared r_squared r2",
    "fit.stats['adjusted_r2']": "rsquared_adj",
    "fit.stats['n']": "nobs",
    "fit.stats['log_likelihood']": "llf loglik",
    "fit.stats": "aic bic df_resid df_model fvalue f_pvalue deviance",
    "fit.rows()['residual']": "resid residuals resids resid_response",
    "fit.rows()['fitted']": "fittedvalues fitted_values fitted",
    "fit.rows()": "get_influence",
    "fit.intervals(new)": "get_prediction",
    "fit.probabilities(new)": "predict_proba",
    "fit.classes": "classes_",
    "fit.get_variance_inflation()": "vif",
    "lw.test_hypothesis(fit, 'a = b')": "t_test f_test wald_test",
    "lw.estimate_slopes(fit, 'x')": "get_margeff",
    "lw.test(smaller, larger)": "compare_f_test compare_lr_test",
}
EQUIVALENTS = frozendict(
    {name: equivalent for equivalent, names in _NAMES_BY_EQUIVALENT.items() for name in names.split()}
)
