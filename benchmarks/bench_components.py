"""PCR, PLS and linear discriminant analysis."""

from functools import partial

import numpy as np
from harness import assert_agreement, print_worst_row, time_call
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import leastwise as lw


def make_latent_factor_problem(row_count: int, column_count: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    latent = rng.standard_normal((row_count, 5))
    x = latent @ rng.standard_normal((5, column_count)) + rng.standard_normal((row_count, column_count))
    return x, latent.sum(axis=1) + rng.standard_normal(row_count)


def compare_shapes(workload: str, shapes, fit, peer, is_classifier: bool = False) -> None:
    def compare_shape(row_count: int, column_count: int):
        x, y = make_latent_factor_problem(row_count, column_count)
        y = np.digitize(y, [-1, 0, 1]) if is_classifier else y
        timing, peer_timing = time_call(lambda: fit(x, y), 5, 0.5), time_call(lambda: peer.fit(x, y), 5, 0.5)
        predict = peer.predict_proba if is_classifier else peer.predict
        assert_agreement(timing.result.predict(x[:50]), predict(x[:50]), 1e-4)
        return f"{row_count:,} × {column_count:,}", timing, peer_timing

    print_worst_row(workload, "scikit-learn", (compare_shape(*shape) for shape in shapes), speedup=2)


def benchmark_pcr() -> None:
    peer = make_pipeline(StandardScaler(), PCA(5), LinearRegression())
    compare_shapes("PCR, 5 components", ((200_000, 50), (20_000, 300)), partial(lw.pcr, components=5), peer)


def benchmark_pls() -> None:
    shapes = (200_000, 50), (300, 5000), (100, 20_000)
    compare_shapes("PLS, 10 components", shapes, partial(lw.pls, components=10), PLSRegression(10))


def benchmark_lda() -> None:
    fit, peer = partial(lw.lda, components=3), LinearDiscriminantAnalysis()
    compare_shapes("LDA, 4 classes", ((200_000, 50), (500_000, 8)), fit, peer, is_classifier=True)


CASES = (benchmark_pcr, benchmark_pls, benchmark_lda)
