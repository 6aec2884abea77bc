"""Keras models, against their own `predict` and its finite differences."""

import os
import subprocess
import sys
import zlib

import numpy as np
import pandas as pd
import pytest
from cfbench_model_adapters.keras_adapter import KerasAdapter
from scipy.special import expit, softmax
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cfbench
from cfbench.cli.main import main
from cfbench.registry.plugins import get_installed_registry
from cfbench.testing import check_model_adapter
from tests.plugins.model_adapters.oracle import make_mixed_data

pytest.importorskip("tensorflow")
keras = pytest.importorskip("keras")
layers = keras.layers

ROWS = pd.DataFrame(np.random.default_rng(0).normal([0, 5, -2, 0], [1, 3, 1, 2], (60, 4)), columns=list("dbca"))
SHIFT = {"target_shift": (0.1, None)}


def randomize_weights(model):
    rng = np.random.default_rng(1)
    for weight in model.weights:
        if weight.name != "count":
            values = rng.normal(0, 0.7, weight.shape)
            weight.assign(0.5 + np.abs(values) if "variance" in weight.name else values)
    return model


def build_stack(*hidden_layers, loss=None):
    model = randomize_weights(keras.Sequential([keras.Input((4,)), *hidden_layers]))
    if loss is not None:
        model.compile(loss=loss)
    return model


def build_binary_classifier():
    """Both classes occur among `ROWS`."""
    model = build_stack(layers.Dense(6, "relu"), layers.Dense(1, "sigmoid"))
    median = np.median(model.layers[0](ROWS.to_numpy()) @ model.layers[1].kernel)
    model.layers[1].bias.assign([-median])
    return model


def compute_scores_and_gradient(model, output_weights, rows=ROWS, **options):
    problem = cfbench.make_problem(model, rows, train=rows, **options)
    return problem, *problem.compute_gradient(problem.rows, np.array(output_weights))


def assert_equals_finite_differences(problem, gradient, compute_output):
    """The step suits float32. A few points lie within it of a ReLU's kink."""
    for feature, step in enumerate(np.diag(problem.space.scale) * 1e-3):
        expected = (compute_output(problem.rows + step) - compute_output(problem.rows - step)) / 2e-3
        assert np.abs(expected).max() > 0.05
        assert np.isclose(gradient[:, feature], expected, rtol=0.01, atol=0.01).mean() >= 0.9


def test_dense_stack_with_normalization_becomes_network():
    normalization = layers.Normalization()
    model = build_stack(
        normalization,
        layers.Rescaling(0.5, 0.1),
        layers.Dense(6, use_bias=False),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.Dropout(0.3),
        keras.Sequential([layers.Dense(5), layers.Activation("relu"), layers.BatchNormalization(scale=False)]),
        layers.Dense(3),
        layers.Softmax(),
    )
    normalization.adapt(ROWS.to_numpy())
    problem, scores, gradient = compute_scores_and_gradient(model, [1, 0, -1])
    assert [weights.shape for weights in problem.network.weights] == [(4, 6), (6, 5), (5, 3)]
    assert problem.network.activation == "relu"
    assert problem.network.has_softmax_probabilities
    np.testing.assert_allclose(softmax(scores, axis=1), model(ROWS.to_numpy()), atol=1e-5)
    assert_equals_finite_differences(problem, gradient, lambda rows: np.log(model(rows)) @ [1, 0, -1])


@pytest.mark.parametrize(
    ("unit_count", "activation", "loss", "class_count"),
    [
        (1, "sigmoid", None, 2),
        (1, None, keras.losses.BinaryCrossentropy(from_logits=True), 2),
        (1, None, "hinge", 2),
        (3, None, keras.losses.SparseCategoricalCrossentropy(from_logits=True), 3),
        (3, None, None, 3),
        (1, None, None, 0),
        (1, "tanh", "mae", 0),
        (1, "sigmoid", keras.losses.MeanSquaredError(), 0),
    ],
)
def test_task_follows_from_output_layer_and_loss(unit_count, activation, loss, class_count):
    model = build_stack(layers.Dense(unit_count, activation), loss=loss)
    adapted = KerasAdapter().wrap(model)
    assert (len(adapted.classes), adapted.is_regressor) == (class_count, class_count == 0)
    outputs = model(ROWS.to_numpy()).numpy()
    scores = compute_scores_and_gradient(model, [1], **({} if class_count else SHIFT))[1][:, -unit_count:]
    np.testing.assert_allclose(expit(scores) if class_count and activation else scores, outputs, atol=1e-5)


def build_residual_model():
    inputs = keras.Input((4,))
    hidden = layers.Add()([inputs, layers.Dense(4, "gelu")(inputs)])
    return keras.Model(inputs, layers.Dense(1, "sigmoid")(layers.LayerNormalization()(hidden)))


def build_convolutional_model():
    hidden_layers = [layers.Conv1D(2, 2, activation="tanh"), layers.Flatten()]
    return keras.Sequential([keras.Input((4, 1)), *hidden_layers, layers.Dense(1, "sigmoid")])


def build_mixed_activation_model():
    return build_stack(layers.Dense(5, "relu"), layers.Dense(5, "tanh"), layers.Dense(1, "sigmoid"))


class SubclassedModel(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(1)

    def call(self, inputs):
        return 1 / (1 + keras.ops.exp(-keras.ops.sin(self.dense(inputs))))


def build_subclassed_model(loss="binary_crossentropy"):
    model = SubclassedModel()
    model(ROWS.to_numpy())
    model.compile(loss=loss)
    return model


@pytest.mark.parametrize(
    ("build_model", "message"),
    [
        (build_residual_model, "not one chain of layers"),
        (build_convolutional_model, "not one chain of layers on a vector"),
        (build_mixed_activation_model, "use relu and tanh"),
        (build_subclassed_model, "not one chain of layers"),
    ],
)
def test_other_shapes_have_gradients_but_no_network(build_model, message):
    model = randomize_weights(build_model())
    shape = getattr(model, "input_shape", (None, 4))[1:]

    def compute_log_odds(rows):
        probabilities = model(rows.reshape(-1, *shape)).numpy()[:, 0].astype(float)
        return np.log(probabilities / (1 - probabilities))

    problem, scores, gradient = compute_scores_and_gradient(model, [-1, 1])
    np.testing.assert_allclose(scores @ [-1, 1], compute_log_odds(problem.rows), atol=1e-3)
    assert_equals_finite_differences(problem, gradient, compute_log_odds)
    with pytest.raises(cfbench.Unsupported, match=message):
        _ = problem.network


@pytest.mark.parametrize("structure", [dict, lambda inputs: list(inputs.values())])
def test_named_inputs_are_matched_to_columns(structure):
    inputs = {name: keras.Input((1,), name=name) for name in "cabd"}
    dense = layers.Dense(1)
    model = randomize_weights(keras.Model(structure(inputs), dense(layers.Concatenate()(list(inputs.values())))))
    problem, scores, gradient = compute_scores_and_gradient(model, [1], **SHIFT)
    weights = pd.Series(dense.kernel.numpy()[:, 0], index=list(inputs))
    np.testing.assert_allclose(scores[:, 0], ROWS[weights.index] @ weights + dense.bias.numpy(), atol=1e-5)
    names = [feature.name for feature in problem.space.features]
    np.testing.assert_allclose(gradient[0], weights[names] * problem.space.scale, rtol=1e-6)


def test_text_input_gives_outputs_but_no_gradients():
    inputs = {"job": keras.Input((1,), dtype="string", name="job"), "a": keras.Input((1,), name="a")}
    job = layers.StringLookup(vocabulary=["baker", "nurse"], output_mode="one_hot")(inputs["job"])
    dense = layers.Dense(1, "sigmoid")
    model = keras.Model(inputs, dense(layers.Concatenate()([layers.Flatten()(job), inputs["a"]])))
    dense.set_weights([np.array([[0], [-1], [1], [1]]), np.zeros(1)])
    rows = pd.DataFrame({"job": ["baker", "nurse"] * 2, "a": [0.5, 0.5, 2.5, -2.5]})
    problem = cfbench.make_problem(model, rows, train=rows)
    assert problem.predicted.tolist() == [0, 1, 1, 0]
    with pytest.raises(cfbench.Unsupported, match="no gradients"):
        problem.compute_gradient(problem.rows, np.tanh)


@pytest.mark.parametrize(
    ("build_model", "message"),
    [
        (lambda: build_stack(layers.Dense(3, "sigmoid")), "3 independent outputs"),
        (lambda: build_stack(layers.Dense(2), loss="mse"), "2 independent outputs"),
        (lambda: build_subclassed_model(loss=None), "meaning of its output is unknown"),
        (lambda: keras.Sequential([layers.Dense(1)]), "not fitted"),
        (lambda: make_pipeline(StandardScaler().fit(ROWS), build_binary_classifier()), "SKLearnClassifier"),
    ],
)
def test_ambiguous_model_is_refused(build_model, message):
    with pytest.raises(cfbench.InputError, match=message):
        cfbench.make_problem(build_model(), ROWS, train=ROWS)


def test_missing_value_is_reported():
    rows = ROWS[:3].assign(b=[1, np.nan, 2])
    with pytest.raises(cfbench.InputError, match=r"data row 2 \(values are missing in 'b'\).*returns NaN"):
        cfbench.make_problem(build_binary_classifier(), rows, train=ROWS)


def test_scikit_learn_wrapper_in_pipeline():
    wrapper = keras.wrappers.SKLearnClassifier(
        lambda X, y: build_stack(layers.Dense(y.shape[1], "softmax"), loss="categorical_crossentropy")
    )
    model = make_pipeline(StandardScaler(), wrapper).fit(ROWS, np.where(ROWS.a > 0, "yes", "no"))
    expected = model.predict(ROWS)
    problem = cfbench.make_problem(model, ROWS, train=ROWS)
    classes = problem.network.classify_scores(problem.network.compute_scores(problem.rows))
    np.testing.assert_array_equal(model.classes_[classes], expected)


def test_saved_file_keeps_loss_and_predictions(tmp_path):
    def custom_metric(labels, outputs):
        return outputs

    model = build_stack(layers.Dense(1))
    model.compile(loss=keras.losses.BinaryCrossentropy(from_logits=True), metrics=[custom_metric])
    model.save(tmp_path / "model.keras")
    adapted = KerasAdapter().wrap(KerasAdapter().load((tmp_path / "model.keras").read_bytes(), "renamed.bin", False))
    np.testing.assert_allclose(adapted.probabilities(ROWS)[:, 1], expit(model(ROWS.to_numpy())[:, 0]), atol=1e-6)


def test_explain_command_reads_saved_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = build_binary_classifier()
    model.save("model.keras")
    is_accepted = model(ROWS.to_numpy()).numpy()[:, 0] > 0.5
    ROWS.assign(label=np.where(is_accepted, "yes", "no")).to_csv("train.csv", index=False)
    ROWS[~is_accepted][:5].to_csv("rows.csv", index=False)
    files = ["--model", "model.keras", "--train", "train.csv", "--rows", "rows.csv", "--out", "out.csv"]
    assert main(["explain", *files, "--label", "label", "--target", "yes", "--explainer", "nearest_neighbour"]) == 0
    counterfactuals = pd.read_csv("out.csv")[ROWS.columns].to_numpy()
    assert (model.predict(counterfactuals, verbose=0) > 0.5).sum() == 5


def test_saved_regressor_needs_no_class_labels(tmp_path):
    build_stack(layers.Dense(1), loss="mse").save(tmp_path / "model.keras")
    model = get_installed_registry().load_model((tmp_path / "model.keras").read_bytes(), "model.keras", False)
    assert model.is_regressor
    assert model.unsaved_attributes == ()


def test_file_with_code_or_damage_is_refused(tmp_path):
    build_stack(layers.Lambda(lambda inputs: inputs * 2), layers.Dense(1)).save(tmp_path / "model.keras")
    content = (tmp_path / "model.keras").read_bytes()
    with pytest.raises(cfbench.InputError, match=r"model.keras cannot be read .* in safe mode: .*Lambda"):
        KerasAdapter().load(content, "model.keras", trust_pickle=False)
    with pytest.raises(cfbench.InputError, match=r"model\.keras cannot be read"):
        KerasAdapter().load(content[:500], "model.keras", trust_pickle=False)
    with pytest.raises(cfbench.InputError, match="HDF5"):
        KerasAdapter().load(b"\x89HDF\r\n\x1a\n", "model.h5", trust_pickle=False)


def test_declines_by_name_without_tensorflow(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(cfbench.Unsupported, match="'keras_mlp' needs TensorFlow"):
        KerasAdapter().fit(cfbench.Training(*make_mixed_data(), {}, seed=0))
    with pytest.raises(cfbench.Unsupported, match=r"model\.keras needs TensorFlow"):
        KerasAdapter().load(b"PK", "model.keras", trust_pickle=False)


def test_adapter_contract():
    params = {"hidden_layer_sizes": [8], "epochs": 10, "learning_rate": 0.02, "dropout": 0.1}
    check_model_adapter(KerasAdapter, params)
    check_model_adapter(KerasAdapter, native=build_binary_classifier(), train=ROWS)
    with pytest.raises(cfbench.InputError, match="epochs: Input should be greater than 0"):
        KerasAdapter().check_params({"epochs": 0})


def test_fitted_regressor_is_reproducible_and_predicts_in_label_units():
    frame, _ = make_mixed_data()
    labels = (2e5 + 3e4 * frame.a + frame.c).to_numpy()
    training = cfbench.Training(frame, labels, {"epochs": 20, "dropout": 0.1}, seed=3, is_regression=True)
    model = KerasAdapter().fit(training)
    assert model.native.score(frame, labels) > 0.9
    np.testing.assert_array_equal(KerasAdapter().fit(training).predict(frame), model.predict(frame))
    scores = compute_scores_and_gradient(model, [1], frame, **SHIFT)[1]
    np.testing.assert_allclose(scores[:, 0], model.native.predict(frame), rtol=1e-5)


def test_fit_does_not_depend_on_thread_count(capsys):
    script = """
import numpy as np, pandas as pd, cfbench
from cfbench_model_adapters.keras_adapter import KerasAdapter
frame = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 300)))
params = {"epochs": 3, "batch_size": 2000, "hidden_layer_sizes": [32]}
print(KerasAdapter().fit(cfbench.Training(frame, frame[0].to_numpy() > 0, params, 0)).network().weights[0].tolist())
"""
    assert os.environ["TF_NUM_INTRAOP_THREADS"] == "1"
    exec(script, {})
    threaded = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"TF_NUM_INTRAOP_THREADS": "8"})
    assert zlib.crc32(capsys.readouterr().out.encode()) == zlib.crc32(threaded)


def test_explaining_traces_the_prediction_at_most_twice():
    """TensorFlow traces the first batch size and then any size. It warns after five traces, of whichever models."""
    model = build_binary_classifier()
    for row_count in (5, 1):
        cfbench.explain(model, ROWS[:row_count], train=ROWS, explainer="nearest_neighbour")
    assert model.predict_function.experimental_get_tracing_count() <= 2
