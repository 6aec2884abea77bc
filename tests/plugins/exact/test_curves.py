"""The lower bound of `exact` on a linear model with monotone inputs, against a dense search."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    PowerTransformer,
    QuantileTransformer,
    StandardScaler,
)

import cfbench

GRID_SIZE = 200_001
POWER_STEPS = {
    "log": [FunctionTransformer(np.log10), StandardScaler()],
    "log1p": [FunctionTransformer(np.log1p)],
    "sqrt": [FunctionTransformer(np.sqrt)],
    "box-cox": [PowerTransformer("box-cox")],
    "yeo-johnson": [PowerTransformer()],
}
OTHER_STEPS = {
    "quantile": [QuantileTransformer(n_quantiles=200)],
    "tanh": [StandardScaler(), FunctionTransformer(np.tanh)],
    "scaled yeo-johnson": [StandardScaler(), PowerTransformer()],
    "clipped log": [FunctionTransformer(np.log1p), MinMaxScaler(clip=True)],
}


def fit_model(name):
    frame = pd.DataFrame(np.random.default_rng(0).gamma(2, size=(200, 2)), columns=["a", "b"])
    frame -= 2 * (name == "yeo-johnson")
    model = make_pipeline(*(POWER_STEPS | OTHER_STEPS)[name], LinearRegression()).fit(frame, frame.a + 0.9 * frame.b)
    return model, frame


def search_grid(model, frame, row, shift, power):
    """The least distance over a fine grid of `a`, each with the least `b` of its grid that reaches the target."""
    grid = pd.DataFrame(np.linspace(row, frame.max(), GRID_SIZE), columns=["a", "b"])
    gains = model[:-1].transform(grid) * model[-1].coef_
    gains = np.asarray(gains) - np.asarray(gains)[0]
    costs = ((grid - row) / (frame.max() - frame.min())).to_numpy() ** power
    b_indices = np.searchsorted(gains[:, 1], shift - gains[:, 0])
    return (costs[:, 0] + np.append(costs[:, 1], np.inf)[b_indices]).min() ** (1 / power)


@pytest.mark.parametrize(("distance", "power"), [("manhattan", 1), ("euclidean", 2)])
@pytest.mark.parametrize("name", POWER_STEPS | OTHER_STEPS)
def test_bound_is_below_the_optimum(name, distance, power):
    model, frame = fit_model(name)
    rows = frame[(frame < frame.median()).all(axis=1)][:2]
    result = cfbench.explain(model, rows, train=frame, target_shift=(1.5, None), distance=distance)
    optima = np.array([search_grid(model, frame, row, 1.5, power) for _, row in rows.iterrows()])
    assert (result.lower_bound <= optima).all()
    assert (result.lower_bound >= 0.9 * optima).all()
    assert (result.distance <= 1.02 * optima).all()
    assert result.proved.all() or name in OTHER_STEPS


@pytest.mark.parametrize("name", POWER_STEPS | OTHER_STEPS)
def test_only_true_power_curves_are_confirmed(name):
    model, frame = fit_model(name)
    encoding = cfbench.make_problem(model, frame, train=frame, target_shift=(1, None)).network.encoding
    assert list(encoding.power_curves) == ([0, 1] if name in POWER_STEPS else [])
    np.testing.assert_allclose(encoding.compute_inputs(frame.to_numpy()), model[:-1].transform(frame), atol=1e-12)
