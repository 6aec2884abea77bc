from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from cfbench_instances.reconstruction import Autoencoder
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import cfbench
from tests.plugins.small_problems import run_explainer

CATEGORICAL = [1, 4, 6]


def create_data(class_count):
    """Noisy labels make the justified rows a proper subset, and integer columns make tied distances."""
    rng = np.random.default_rng(0)
    train = rng.integers(0, [30, 3, 10, 8, 4, 100, 2], size=(500, 7)).astype(np.float64)
    score = (train / train.max(axis=0)).sum(axis=1) + rng.normal(0, 0.4, len(train))
    return train, np.digitize(score, np.quantile(score, np.arange(1, class_count) / class_count))


# With several target classes, NICEx's proximity and plausibility rewards index the wrong axis: no reference.
@pytest.mark.parametrize(
    ("reward", "justified", "class_count", "target"),
    [
        ("sparsity", True, 2, None),
        ("sparsity", False, 2, None),
        ("sparsity", True, 3, None),
        ("proximity", True, 2, None),
        ("proximity", True, 3, 2),
        ("plausibility", True, 2, None),
        ("plausibility", True, 3, 2),
        ("none", True, 2, None),
    ],
)
def test_equals_nicex_value_for_value(reward, justified, class_count, target):
    import nice as reference  # NICEx, which `make test` installs with --no-deps.

    train, labels = create_data(class_count)
    model = RandomForestClassifier(8, max_depth=4, random_state=0).fit(train[:450], labels[:450])
    problem = cfbench.make_problem(model, train[450:], train=train[:450], categorical=CATEGORICAL, target=target)
    problem = replace(problem, train_labels=labels[:450])
    explainer = cfbench.create_explainer("nice", {"reward": reward, "justified": justified})
    explainer.fit(problem.select(slice(0)))
    nicex = reference.NICE(
        model.predict_proba,
        train[:450],
        CATEGORICAL,
        y_train=labels[:450],
        optimization=reward,
        justified_cf=justified,
        auto_encoder=explainer.autoencoder.compute_errors if reward == "plausibility" else None,
    )
    expected = [nicex.explain(row[None].copy(), "other" if target is None else [target])[0] for row in problem.rows]
    candidates = explainer.explain(problem)
    assert candidates.found.all()
    np.testing.assert_array_equal(candidates.points, expected)


def test_reconstruction_error_is_higher_off_the_training_distribution():
    rng = np.random.default_rng(0)
    train = np.repeat(rng.random((2000, 1)), 8, axis=1)
    problem = cfbench.make_problem(DecisionTreeClassifier().fit(train, train[:, 0] > 0.5), train[:1], train=train)
    compute_errors = Autoencoder(problem).compute_errors
    assert compute_errors(rng.random((200, 8))).mean() > 10 * compute_errors(train).mean()


def test_skips_a_neighbour_that_is_invalid_after_projection():
    train = pd.DataFrame({"age": [0.0, 0.2, 0.0, 0.0, 1.0], "pay": [0.0, 0.1, 0.5, 1.0, 0.0]})
    tree = DecisionTreeClassifier(random_state=0).fit(train, [0, 1, 0, 1, 1])
    problem = cfbench.make_problem(tree, train[:1], train=train, immutable=["age"])
    assert run_explainer("nice", problem).points.tolist() == [[0.0, 1.0]]
    assert not run_explainer("nice", problem, neighbours=1).found.any()
