"""A request far beyond real use is refused with its size, before anything is allocated."""

import tracemalloc

import jax
import numpy as np
import pytest
import scipy.sparse

import jaxlogit as jl
from jaxlogit.plot import calibration
from jaxlogit.sklearn import LogisticRegressionCV

KEY, BILLION = jax.random.key(0), 10**9
X, Y, _ = jl.datasets.correlated(500, 3)
WIDE = scipy.sparse.eye_array(500, 10**5, format="csr")
TALL, TALL_Y, _ = jl.datasets.sat_scores(150_000)
ZEROS = np.zeros(1_250_000)

REQUESTS = {
    "1,000,000,000 draws; the limit is 10,000,000": [
        lambda: jl.bootstrap(KEY, X, Y, draws=BILLION),
        lambda: jl.permutation_test(KEY, X, Y, draws=BILLION),
    ],
    "100,000 draws x 100,001 terms, .* 80 GB": [
        lambda: jl.bootstrap(KEY, WIDE, Y, draws=np.int32(10**5), l2=1.0),
    ],
    "100,000 fits x 100,001 terms": [lambda: jl.fit_many(WIDE, Y, l2=np.ones((10**5, 1)))],
    "1,000,000,000 penalties in a grid; the limit is 100,000": [
        lambda: jl.fit_path(X, Y, grid_size=BILLION),
        lambda: jl.fit_path(X, Y, l1_grid=range(BILLION)),
        lambda: jl.cross_validate(KEY, X, Y, l2_grid=np.broadcast_to(1.0, BILLION)),
        lambda: LogisticRegressionCV(Cs=BILLION).fit(X, Y),
        lambda: LogisticRegressionCV(alphas=BILLION).fit(X, Y),
    ],
    "10,000 penalties x 3 classes x 100,001 terms": [
        lambda: jl.fit_path(WIDE, Y, grid_size=10**4, n_classes=3),
    ],
    "500 folds x 50,000 penalties, which makes 25,000,000": [
        lambda: jl.cross_validate(KEY, X, Y, folds=500, grid_size=50_000),
    ],
    "150,000 folds; the limit is 100,000": [
        lambda: jl.cross_validate(KEY, TALL, TALL_Y, folds=150_000),
        lambda: jl.cross_validate(KEY, TALL, TALL_Y, folds=np.arange(150_000)),
    ],
    "1,000,000,000 steps; the limit is 100,000,000": [lambda: jl.train(X, Y, steps=BILLION)],
    "1,000,000 classes; the limit is 32,768": [
        lambda: jl.train(X, Y, n_classes=10**6),
        lambda: jl.train(X, Y, n_classes=10**6, offset=1.0),
    ],
    "40,000 classes; the limit is 32,768": [lambda: jl.fit(TALL, TALL_Y, n_classes=40_000, l2=1.0)],
    "5,000 classes; the limit is 4,096. X has 500 rows": [
        lambda: jl.fit(X, Y, n_classes=5000, l2=1.0),
        lambda: jl.train(X, Y, n_classes=5000),
    ],
    "1,250,000 rows x 30,000 classes, .* 300 GB": [
        lambda: jl.train(ZEROS, ZEROS, n_classes=30_000),
    ],
    "30,000 classes x 100,001 terms": [lambda: jl.train(WIDE, Y, n_classes=30_000)],
    "1,000,000,000 bins": [lambda: calibration(Y, Y, bins=BILLION)],
    "10,000,000,000 rows, .* 80 GB": [lambda: jl.datasets.sat_scores(10**10)],
    "1,000,000,000 rows x 50 columns": [lambda: jl.datasets.two_gaussians(BILLION, 50)],
    "1,000,000 columns x 1,000,000 columns": [lambda: jl.datasets.correlated(10, 10**6)],
    "500 rows x 1,000,000,000 classes": [lambda: jl.datasets.correlated(500, 3, n_classes=BILLION)],
}


@pytest.mark.parametrize(
    ("message", "call"), [(text, call) for text, calls in REQUESTS.items() for call in calls]
)
def test_an_oversized_request_is_refused(message, call, request):
    tracemalloc.start()
    request.addfinalizer(tracemalloc.stop)
    with pytest.raises(ValueError, match=message):
        call()
    assert tracemalloc.get_traced_memory()[1] < 50e6


def test_the_largest_requests_in_real_use_are_traced():
    def shapes(function, *shape, **options):
        rows = (jax.ShapeDtypeStruct(size, np.float32) for size in (shape, shape[:1]))
        return jax.eval_shape(lambda X, y: function(X, y, **options), *rows)

    probe = shapes(jl.train, 1_281_167, 2048, n_classes=21_843, steps=10**7)
    assert probe.losses.shape == (10**7,)
    test = shapes(lambda X, y: jl.permutation_test(KEY, X, y, draws=10**6), 500, 20)
    assert test.null_statistics.shape == (10**6,)
