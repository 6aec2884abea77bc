"""The autoencoder, and the two searches of its latent space against a dense grid of it."""

import sys
from dataclasses import replace
from functools import cache
from importlib.util import find_spec

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LinearRegression

import cfbench
from tests.plugins.linear_problems import build_linear_problem, compute_logits, sample_features
from tests.plugins.small_problems import QUICK, run_explainer, small_problem

needs_tensorflow = pytest.mark.skipif(find_spec("tensorflow") is None, reason="TensorFlow is not installed")
LATENT_GRID = np.linspace(-6, 6, 24_001)


def fit_explainer(name, problem, **params):
    explainer = cfbench.create_explainer(name, params)
    explainer.fit(problem.select(slice(0)))
    return explainer


@cache
def fit_on_line(name):
    """Fit one latent dimension to features on a line, and decode `LATENT_GRID` with plain matrix products."""
    train = sample_features().assign(narrow=lambda frame: frame["wide"], weak=lambda frame: 1 - frame["wide"])
    problem = build_linear_problem(train)
    explainer = fit_explainer(name, problem, latent_size=1)
    (hidden_weights, hidden_biases), (weights, biases) = explainer.autoencoder.decoder
    outputs = np.maximum(LATENT_GRID[:, None] @ hidden_weights + hidden_biases, 0) @ weights + biases
    return problem, explainer, (problem.train.mean(axis=0) + outputs * problem.train.std(axis=0)).clip(0, 1)


@needs_tensorflow
def test_cchvae_decodes_the_first_shell_that_flips():
    problem, explainer, decoded = fit_on_line("cchvae")
    means = explainer.autoencoder.encode_rows(problem.rows).ravel()
    for row, mean, point in zip(problem.rows, means, explainer.explain(problem).points, strict=True):
        shells = np.where(compute_logits(decoded) > 0, np.abs(LATENT_GRID - mean) // 0.1, np.inf)
        expected_distance = np.abs(decoded[shells == shells.min()] - row).sum(axis=1).min()
        assert np.abs(point - row).sum() == pytest.approx(expected_distance, abs=0.005)


@needs_tensorflow
def test_revise_reaches_the_least_loss_of_the_latent_space():
    problem, explainer, decoded = fit_on_line("revise")

    def compute_loss(row, points):
        return -np.log(expit(compute_logits(points))) + 0.5 * np.abs(points - row).sum(axis=-1)

    for row, point in zip(problem.rows, explainer.explain(problem).points, strict=True):
        expected_loss = compute_loss(row, decoded[compute_logits(decoded) > 0]).min()
        assert compute_loss(row, point) == pytest.approx(expected_loss, rel=0.001)


@needs_tensorflow
@pytest.mark.parametrize("name", ["cchvae", "revise"])
def test_counterfactuals_keep_the_dependence_between_features(name):
    problem, explainer, _ = fit_on_line(name)
    narrow, wide, weak = explainer.explain(problem).points.T
    assert narrow == pytest.approx(wide, abs=0.02)
    assert weak == pytest.approx(1 - wide, abs=0.02)


@needs_tensorflow
def test_rows_are_reconstructed_and_the_latent_gradient_matches_finite_differences():
    problem = small_problem("logistic_regression", mixed=True, rows=50, immutable=["income"])
    space, rows, autoencoder = problem.space, problem.rows, fit_explainer("revise", problem).autoencoder
    latents, conditions = autoencoder.encode_rows(rows), autoencoder.build_conditions(rows)
    activations = autoencoder.run_decoder(latents, conditions)
    errors = np.abs(autoencoder.build_points(rows, activations)[:, 0] - rows) / space.scale
    assert (np.nanmean(errors, axis=0) < 0.15).all()

    weights = np.random.default_rng(0).normal(size=space.scaled(rows).shape)

    def compute_objective(shifted_latents):
        shifted = autoencoder.run_decoder(shifted_latents, conditions)
        columns = space.scaled(autoencoder.build_points(rows, shifted)[:, 0])
        columns[:, -3:] = softmax(shifted[-1][:, 0, -3:], axis=1)
        return (columns * weights).sum(axis=1)

    steps = 1e-7 * np.eye(latents.shape[2])
    expected = [(compute_objective(latents + step) - compute_objective(latents - step)) / 2e-7 for step in steps]
    assert pytest.approx(np.array(expected), abs=1e-5) == autoencoder.compute_latent_gradient(activations, weights).T


@needs_tensorflow
def test_weights_depend_on_the_seed_and_not_on_earlier_fits():
    problem = small_problem()
    first, other, repeated = (
        fit_explainer("cchvae", replace(problem, seed=seed), **QUICK["cchvae"]).autoencoder.decoder[0][0]
        for seed in (0, 1, 0)
    )
    assert (first == repeated).all()
    assert not np.allclose(first, other)


@needs_tensorflow
def test_cchvae_explains_a_regressor():
    train = sample_features()
    model = LinearRegression().fit(train, compute_logits(train))
    problem = cfbench.make_problem(model, train[compute_logits(train) < 0][:4], train=train, target=(0.5, 1.0))
    logits = compute_logits(run_explainer("cchvae", problem, **QUICK["cchvae"]).points)
    assert ((logits >= 0.5) & (logits <= 1)).all()


@pytest.mark.parametrize("name", ["cchvae", "revise"])
def test_without_tensorflow_it_declines_by_name(monkeypatch, name):
    problem = small_problem("logistic_regression")
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(cfbench.Unsupported, match=f"'{name}' needs TensorFlow"):
        cfbench.create_explainer(name).check_support(problem)
