import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

import cfbench
from cfbench.core.lime import fit_logistic_regression
from tests.plugins.small_problems import small_problem


def test_surrogate_recovers_the_boundary_of_a_linear_model():
    rng = np.random.default_rng(0)
    train = pd.DataFrame(rng.random((400, 3)) * [1, 100, 10], columns=list("abc"))
    model = LogisticRegression(alpha=0.01).fit(train, train @ [2, -0.01, 0] > 0.5)
    problem = cfbench.make_problem(model, train[:4], train=train)
    fitter = cfbench.LimeFitter(problem)
    for index, predicted in enumerate(problem.predicted):
        surrogate = fitter.fit_surrogate(problem, index)
        expected = model.coef_[0] * problem.space.scale * (-1 if predicted else 1)
        np.testing.assert_allclose(
            surrogate.coefficients / np.linalg.norm(surrogate.coefficients),
            expected / np.linalg.norm(expected),
            atol=0.03,
        )
        is_positive = problem.space.scaled(problem.train) @ surrogate.coefficients + surrogate.intercept > 0
        assert (is_positive == (problem.train_predicted != predicted)).mean() > 0.97


def test_surrogate_with_categories_and_missing_values_is_independent_of_the_batch():
    problem = small_problem("xgboost", mixed=True)
    fitter = cfbench.LimeFitter(problem, 500)
    expected = fitter.fit_surrogate(problem, 3)
    assert np.isnan(problem.rows[3]).any()
    assert np.isfinite(expected.coefficients).all()
    np.testing.assert_equal(fitter.fit_surrogate(problem.select([3]), 0), expected)


def test_constant_model_has_no_surrogate():
    train = np.random.default_rng(0).random((20, 2))
    problem = cfbench.make_problem(DummyClassifier().fit(train, np.arange(20) % 2), train[:1], train=train)
    assert cfbench.LimeFitter(problem, 50).fit_surrogate(problem, 0) is None


def test_logistic_regression_equals_that_of_scikit_learn():
    rng = np.random.default_rng(0)
    columns, weights = rng.normal(size=(300, 4)), rng.random(300)
    labels = columns @ [2, -1, 0, 0.5] + rng.normal(size=300) > 1
    expected = LogisticRegression(tol=1e-8).fit(columns, labels, sample_weight=weights)
    slopes, intercept = fit_logistic_regression(columns, labels, weights)
    np.testing.assert_allclose([*slopes, intercept], [*expected.coef_[0], *expected.intercept_], atol=0.01)
