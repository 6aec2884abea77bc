"""Small models with random weights, random options for them, and oracles that only call `predict`."""

import itertools
import os

import numpy as np
import pandas as pd
from cfbench_exact import Exact
from scipy.special import expit, softmax

import cfbench
from cfbench.core.candidate_validation import validate_candidates
from cfbench.utils.optimality import compute_bound_limits

# CFBENCH_EXACT_NETWORKS=20 tests twenty times as many models.
MODEL_FACTOR = int(os.environ.get("CFBENCH_EXACT_NETWORKS", "1"))
LEVELS = ["a", "b", "c"]
TRAIN_ROW_COUNT = 30
ENCODERS = {
    "affine": lambda values: (values - 2.5) / 1.5,
    "missing": lambda values: np.nan_to_num(values, nan=2.0),
    "log": np.log1p,
    "bins": lambda values: np.eye(3)[np.digitize(values, [1.6, 3.3])],
    "category": lambda codes: np.eye(3)[codes.astype(int)],
}
ACTIVATIONS = {"relu": lambda values: np.maximum(values, 0), "tanh": np.tanh, "logistic": expit}


class RandomModel(cfbench.Model):
    """Random weights, with each layer centered on `frame`. `class_count=0` gives a regressor.

    It is plain NumPy, since a call of a scikit-learn pipeline takes longer than a search.
    """

    def __init__(self, rng, frame, hidden_sizes, class_count, activation="relu"):
        self.native, self.activation, self.feature_names = self, activation, tuple(frame)
        self.classes, self.is_regressor = np.arange(class_count), class_count == 0
        self.weights, self.biases = [], []
        values = self.encode(frame)
        for size in (*hidden_sizes, class_count or 1):
            self.weights.append(rng.normal(size=(values.shape[1], size)))
            self.biases.append(rng.normal(0, 0.3, size) - (values @ self.weights[-1]).mean(axis=0))
            values = ACTIVATIONS[activation](values @ self.weights[-1] + self.biases[-1])

    def categories(self):
        return {index: LEVELS for index, name in enumerate(self.feature_names) if name.startswith("category")}

    def sources(self):
        widths = [3 if name.startswith(("bins", "category")) else 1 for name in self.feature_names]
        return np.repeat(np.arange(len(widths)), widths)

    def encode(self, frame):
        columns = zip(self.feature_names, self.with_codes(frame, self.categories()).T, strict=True)
        return np.column_stack([ENCODERS[name[:-1]](values) for name, values in columns])

    def compute_scores(self, frame):
        values = self.encode(frame) @ self.weights[0] + self.biases[0]
        for weights, biases in zip(self.weights[1:], self.biases[1:], strict=True):
            values = ACTIVATIONS[self.activation](values) @ weights + biases
        return values

    def predict(self, frame):
        scores = self.compute_scores(frame)
        return scores[:, 0] if self.is_regressor else scores.argmax(axis=1)

    def probabilities(self, frame):
        return softmax(self.compute_scores(frame), axis=1)

    def network(self):
        rule = None if self.is_regressor else cfbench.DecisionRule("margins")
        curves = dict.fromkeys(range(len(self.weights[0])), cfbench.PowerCurve(0.0, is_shifted=True))
        return cfbench.Network(tuple(self.weights), tuple(self.biases), self.activation, rule, power_curves=curves)


def make_frame(rng, kinds, is_continuous):
    """Numeric columns span [0, 5]. Column names are the kind followed by the column's index."""
    columns = {}
    for index, kind in enumerate(kinds):
        values = rng.uniform(0, 5, TRAIN_ROW_COUNT) if is_continuous else rng.integers(0, 6, TRAIN_ROW_COUNT) * 1.0
        values[-2:] = 0, 5
        if kind == "missing":
            values[1] = np.nan
        columns[f"{kind}{index}"] = rng.permutation(LEVELS * 10) if kind == "category" else values
    return pd.DataFrame(columns)


def draw_target(rng, class_count):
    if class_count == 0:
        start = rng.uniform(0.2, 1.5)
        return {"target_shift": [(start, None), (None, -start), (start, start + 0.4)][rng.integers(3)]}
    choices = [{}, {"target": 1}, {"min_probability": rng.uniform(0.4, 0.9)}, {"target": 0, "min_probability": 0.7}]
    choices += [{"cutoff": rng.uniform(0.2, 0.8)}] * (class_count == 2)
    return choices[rng.integers(len(choices))]


def draw_constraints(rng, frame, with_weights=True):
    """Each kind of constraint and cost, independently."""
    options = {name: [] for name in ("immutable", "increase_only", "decrease_only", "rules")}
    options |= {name: {} for name in ("bounds", "weights", "steps", "ordered", "transitions")}
    for name in frame:
        choice = rng.integers(12)
        if with_weights and rng.random() < 0.2:
            options["weights"][name] = rng.uniform(0.3, 3)
        if choice == 0:
            options["immutable"].append(name)
        elif name.startswith("category"):
            if choice < 4:
                options["ordered"][name] = list(rng.permutation(LEVELS))
                options["increase_only"] += [name] * int(choice == 1)
            elif choice < 6:
                options["transitions"][name] = {"a": ["c"], "b": []}
        elif choice < 3:
            options["increase_only" if choice == 1 else "decrease_only"].append(name)
        elif choice == 3:
            options["bounds"][name] = (2, 4)
        elif choice == 4:
            options["steps"][name] = 2
        elif choice == 5:
            options["rules"].append(f"{name} >= 2")
    affine = [name for name in frame if name.startswith(("affine", "missing"))]
    if len(affine) > 1 and rng.random() < 0.4:
        options["rules"].append(f"{affine[0]} + 2 * {affine[1]} <= old.{affine[0]} + 2 * old.{affine[1]} + 1")
    return options | {"max_changes": [None, None, 1, 2][rng.integers(4)]}


def make_random_problem(seed, distance, *, is_continuous=False, activation="relu", hidden_sizes=None, **options):
    """A problem with up to three rows."""
    rng = np.random.default_rng(seed)
    kinds = rng.choice(["affine", *ENCODERS], 3 if is_continuous else 4)
    frame = make_frame(rng, kinds, is_continuous)
    if hidden_sizes is None:
        hidden_sizes = [(), (), (6,), (5, 4), (4, 3, 3)][rng.integers(5)]
    class_count = [0, 2, 2, 3, 4][rng.integers(5)]
    model = RandomModel(rng, frame, hidden_sizes, class_count, activation)
    options = draw_target(rng, class_count) | draw_constraints(rng, frame, distance != "cosine") | options
    return cfbench.make_problem(model, frame[:12], train=frame, distance=distance, **options).select(slice(3))


def run_exact(problem, **params):
    """Return the validation result of `exact`, and which rows it proves."""
    result = validate_candidates(problem, Exact(Exact.Params(**params)).explain(problem))
    limits = compute_bound_limits(result.distance, result.rounding, *problem.distance.proof_tolerance)
    assert "invalid" not in result.status
    assert not (result.lower_bound > limits.refuted).any()
    return result, (result.lower_bound >= limits.proving) | (result.status == "infeasible")


def list_counterfactuals(problem, row, numeric_values=range(6)):
    """Return the counterfactuals among all combinations of categories, `numeric_values` and the row's values."""
    axes = [
        np.unique([value, *(range(len(LEVELS)) if feature.categories else numeric_values)])
        for feature, value in zip(problem.space.features, problem.rows[row], strict=True)
    ]
    return select_counterfactuals(problem, row, np.array(list(itertools.product(*axes))))


def select_counterfactuals(problem, row, points):
    """Return those `points` that meet the constraints and the target, and their distances."""
    points = points[problem.count_violations(points, np.full(len(points), row)) == 0]
    outputs = problem.compute_outputs(points, is_native=True)
    points = points[problem.target.contains_outputs(outputs, np.full(len(points), row))]
    return points, problem.distance(problem.rows[[row]], points) if len(points) else np.empty(0)
