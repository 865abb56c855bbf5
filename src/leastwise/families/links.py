"""Link functions: the map between the mean of the response and the linear predictor, eta."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit, log_ndtr, logit, ndtr, ndtri

type LogProbabilities = tuple[np.ndarray, np.ndarray, np.ndarray]  # log(mean), log(1 - mean), log(d mean / d eta)

_MAX_CLOGLOG_ETA = 30  # keeps exp(exp(eta)) computable on the log scale; the mean rounds to 1 from 3.7


@dataclass(frozen=True)
class Link:
    name: str
    apply: Callable[[np.ndarray], np.ndarray]  # mean -> eta
    invert: Callable[[np.ndarray], np.ndarray]  # eta -> mean
    differentiate: Callable[[np.ndarray], np.ndarray]  # eta -> d mean / d eta
    # For a link onto (0, 1). It stays accurate where the mean rounds to 0 or 1.
    compute_log_probabilities: Callable[[np.ndarray], LogProbabilities] | None = None


def _differentiate_expit(eta: np.ndarray) -> np.ndarray:
    odds = np.exp(-np.abs(eta))
    return odds / (1 + odds) ** 2


def _compute_logit_logs(eta: np.ndarray) -> LogProbabilities:
    log_mean, log_complement = log_expit(eta), log_expit(-eta)
    return log_mean, log_complement, log_mean + log_complement


def _differentiate_probit(eta: np.ndarray) -> np.ndarray:
    return np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)


def _compute_probit_logs(eta: np.ndarray) -> LogProbabilities:
    return log_ndtr(eta), log_ndtr(-eta), -(eta**2 + np.log(2 * np.pi)) / 2


def _apply_cloglog(mean: np.ndarray) -> np.ndarray:
    return np.log(-np.log1p(-mean))


def _invert_cloglog(eta: np.ndarray) -> np.ndarray:
    return -np.expm1(-np.exp(np.minimum(eta, _MAX_CLOGLOG_ETA)))


def _differentiate_cloglog(eta: np.ndarray) -> np.ndarray:
    return np.exp(_compute_cloglog_logs(eta)[2])


def _compute_cloglog_logs(eta: np.ndarray) -> LogProbabilities:
    eta = np.minimum(eta, _MAX_CLOGLOG_ETA)
    hazard, bounded = np.exp(eta), np.maximum(eta, -700)  # below that, log(mean) equals eta
    return np.log(_invert_cloglog(bounded)) + (eta - bounded), -hazard, eta - hazard


def _apply_percent_logit(mean: np.ndarray) -> np.ndarray:
    return logit(mean / 100)


def _invert_percent_logit(eta: np.ndarray) -> np.ndarray:
    return 100 * expit(eta)


def _differentiate_percent_logit(eta: np.ndarray) -> np.ndarray:
    return 100 * _differentiate_expit(eta)


IDENTITY = Link("identity", np.asarray, np.asarray, np.ones_like)
LOG = Link("log", np.log, np.exp, np.exp)
LOGIT = Link("logit", logit, expit, _differentiate_expit, _compute_logit_logs)
PERCENT_LOGIT = Link("percent_logit", _apply_percent_logit, _invert_percent_logit, _differentiate_percent_logit)
PROBIT = Link("probit", ndtri, ndtr, _differentiate_probit, _compute_probit_logs)
CLOGLOG = Link("cloglog", _apply_cloglog, _invert_cloglog, _differentiate_cloglog, _compute_cloglog_logs)
