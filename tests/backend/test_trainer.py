"""The train step, through a user's own `model.fit`."""

import equations
import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from small_models import by_equations, padded_batch, small_model

from tf_transformer import UserError
from tf_transformer.backend import cpu_kernels, devices
from tf_transformer.backend.batches import Batch, divide
from tf_transformer.backend.launcher import Launcher
from tf_transformer.config import DecodingConfig
from tf_transformer.decoding.search import search
from tf_transformer.model.optimizer import FusedAdam, Muon, PaperSchedule
from tf_transformer.training.cluster import logical_cpus

logical_cpus(8)  # While tests are collected, before TensorFlow has computed anything.

# With 8 replicas these give unequal shares, and some replicas nothing at all.
BATCHES = [padded_batch(count, seed) for seed, count in enumerate((19, 3, 8))]


def mirrored(replicas):
    """Two replicas reduce by collectives, as GPUs do; more, as `--cpu_replicas` does."""
    reduction = tf.distribute.ReductionToOneDevice() if replicas > 2 else None
    return tf.distribute.MirroredStrategy(logical_cpus(replicas), reduction)


def dataset(batches):
    spec = tf.TensorSpec([None, None], tf.int32)
    made = tf.data.Dataset.from_generator(lambda: batches, output_signature=((spec, spec), spec))
    options = tf.data.Options()
    options.autotune.enabled = False  # Its threads are slow to stop.
    return made.apply(tf.data.experimental.assert_cardinality(len(batches))).with_options(options)


def clipping_sgd():
    """Adam would blow rounding noise up where the true gradient is zero."""
    return keras.optimizers.SGD(0.5, global_clipnorm=0.3)


def fitted(replicas=1, optimizer=clipping_sgd, batches=BATCHES, model=None, **options):
    with (mirrored(replicas) if replicas > 1 else tf.distribute.get_strategy()).scope():
        model = small_model(**model or {})
        model.compile(optimizer(), **options)
    model.fit(dataset(batches), verbose=0)
    return model


def flat(model):
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


@pytest.fixture(scope="module")
def by_the_book():
    """Clipped gradient descent on the mean loss per token, without the package's train step."""
    model = small_model()
    for inputs, target in BATCHES:
        with tf.GradientTape() as tape:
            losses = keras.losses.categorical_crossentropy(
                tf.one_hot(target, 23), model(inputs), from_logits=True, label_smoothing=0.1
            )
            loss = tf.reduce_mean(losses[target != 0])
        gradients, norm = tf.clip_by_global_norm(tape.gradient(loss, model.weights), 0.3)
        assert norm > 0.3
        for variable, gradient in zip(model.weights, gradients, strict=True):
            variable.assign_sub(0.5 * tf.convert_to_tensor(gradient))
    return flat(model)


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"device_tokens": 30}, marks=pytest.mark.slow),
        pytest.param({"device_tokens": 1, "run_eagerly": True}, marks=pytest.mark.slow),
        pytest.param({"replicas": 8}, marks=pytest.mark.slow),
        pytest.param({"jit_compile": "step", "steps_per_execution": 2}, marks=pytest.mark.slow),
        pytest.param({"replicas": 2, "steps_per_execution": 5}, marks=pytest.mark.slow),
        pytest.param(
            {"replicas": 2, "device_tokens": 44, "jit_compile": "attention"}, marks=pytest.mark.slow
        ),
        pytest.param(
            {"replicas": 2, "device_tokens": 22, "jit_compile": "step"}, marks=pytest.mark.slow
        ),
    ],
    ids=str,
)
def test_every_way_of_dividing_a_batch_makes_the_same_update(options, by_the_book):
    assert_allclose(flat(fitted(**options)), by_the_book, atol=2e-6)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Your input ran out")
@pytest.mark.parametrize("replicas", [1, 2])
def test_several_steps_at_once_find_the_end_of_data_of_unknown_length(replicas):
    with (mirrored(2) if replicas > 1 else tf.distribute.get_strategy()).scope():
        model = small_model()
        model.compile("sgd", steps_per_execution=2)
    model.fit(dataset(BATCHES).filter(lambda *_: True), epochs=2, verbose=0)
    assert model.optimizer.iterations.numpy() == 2 * len(BATCHES)


@pytest.mark.slow
@pytest.mark.parametrize("replicas", [1, 2])
def test_evaluate_gives_the_loss_and_metrics_per_token(replicas):
    model = fitted(replicas, batches=BATCHES[1:2], metrics=["accuracy"], device_tokens=50)
    loss, right, tokens = 0, 0, 0
    for (sources, inputs), targets in BATCHES:
        for source, decoder_input, target in zip(sources, inputs, targets, strict=True):
            logits = by_equations(model, source[source > 0], decoder_input[target > 0])
            loss += equations.smoothed_loss(logits, target[target > 0], 0.1)
            right += (logits.argmax(-1) == target[target > 0]).sum()
            tokens += len(logits)
    result = model.evaluate(dataset(BATCHES), verbose=0, return_dict=True)
    assert result == pytest.approx({"loss": loss / tokens, "accuracy": right / tokens}, rel=1e-5)


@pytest.mark.slow
def test_fit_takes_arrays_weights_validation_and_a_keras_loss():
    (source, inputs), target = padded_batch(6)
    weights = np.array([1, 1, 1, 1, 0, 0], "float32")
    model = small_model()
    logits = model((source[:4], inputs[:4]))
    expected = tf.nn.sparse_softmax_cross_entropy_with_logits(target[:4], logits)[target[:4] > 0]
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    history = model.fit(
        (source, inputs),
        target,
        sample_weight=weights,
        validation_data=padded_batch(),
        epochs=2,
        verbose=0,
    ).history
    assert history["loss"][0] == pytest.approx(np.mean(expected), rel=1e-5)
    assert history["loss"][1] < history["loss"][0]
    assert len(history["val_loss"]) == 2


@pytest.mark.slow
def test_dropout_differs_between_replicas_micro_batches_and_steps(monkeypatch):
    seeds, draw_bits = [], cpu_kernels.random_16_bits

    def recording(shape, seed, draw):
        note = tf.numpy_function(lambda seed: seeds.append((*seed, draw)), [seed], [])
        with tf.control_dependencies([note]):
            return draw_bits(shape, seed, draw)

    monkeypatch.setattr(cpu_kernels, "random_16_bits", recording)
    fitted(2, batches=[padded_batch(4)] * 2, model={"dropout": 0.5}, device_tokens=11)
    sites = 2 + 2 + 3  # The embeddings, the encoder layer and the decoder layer.
    assert len(set(seeds)) == len(seeds) == 2 * 2 * 2 * sites


@pytest.mark.slow
@pytest.mark.parametrize("jit_compile", ["off", "step"])
def test_a_float16_overflow_on_the_last_replica_skips_the_update_on_all(jit_compile):
    def overflowing_on_id_1(target, logits):
        loss = tf.nn.sparse_softmax_cross_entropy_with_logits(target, logits)
        return loss * tf.where(target == 1, 1e9, 1e-2)

    inputs, target = padded_batch(4)
    poisoned = target.copy()
    poisoned[-1, 0] = 1
    options = {"model": {"dtype": "mixed_float16"}, "loss": overflowing_on_id_1}
    options["jit_compile"] = jit_compile
    model = fitted(2, lambda: keras.optimizers.SGD(10.0), [(inputs, poisoned)], **options)
    for variable, first in zip(model.weights, small_model().get_weights(), strict=True):
        assert all((copy.numpy() == first).all() for copy in variable.value.values)
    assert model.optimizer.dynamic_scale.numpy() == 2**14

    model.fit(dataset([(inputs, target)]), verbose=0)
    exact = fitted(
        1, lambda: keras.optimizers.SGD(10.0), [(inputs, target)], loss=overflowing_on_id_1
    )
    assert np.abs(flat(exact) - flat(small_model())).max() > 0.01
    assert_allclose(flat(model), flat(exact), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("optimizer", "jit_compile"),
    [(FusedAdam, "off"), (FusedAdam, "step"), (Muon, "step"), (keras.optimizers.Nadam, "off")],
)
def test_optimisers_with_updates_of_their_own_work_on_replicas(optimizer, jit_compile):
    def make():
        return optimizer(1e-2, epsilon=1e-3, weight_decay=0.1)

    one, two = fitted(1, make, BATCHES[:2]), fitted(2, make, BATCHES[:2], jit_compile=jit_compile)
    assert np.abs(flat(one) - flat(small_model())).max() > 0.01
    for single, variable in zip(one.get_weights(), two.weights, strict=True):
        for copy in variable.value.values:
            assert_allclose(copy, single, atol=2e-5)


@pytest.mark.slow
def test_fit_reports_no_loss_while_float16_overflows_and_then_stops():
    model = small_model(dtype="mixed_float16")
    model.compile("sgd", lambda target, logits: logits[..., 0] + np.inf)
    assert np.isnan(model.fit(*padded_batch(4), batch_size=1, verbose=0).history["loss"][0])
    with pytest.raises(UserError, match="keeps overflowing"):
        model.fit(*padded_batch(4), batch_size=1, epochs=9, verbose=0)
    assert (flat(model) == flat(small_model())).all()


def test_a_compiled_step_that_meets_many_shapes_warns_once(caplog):
    launch = Launcher(lambda data: None, tf.distribute.get_strategy(), eagerly=True, loops=False)
    launch.counts_shapes = True
    batches = iter(tf.data.Dataset.range(30).map(lambda n: tf.zeros([tf.maximum(n, 9)])))
    launch(batches, 20)
    assert not caplog.records
    launch(batches, 10)
    assert caplog.text.count("compiles the step anew") == 1


@pytest.mark.slow
def test_the_tpu_path_is_static_and_compiles_whole(monkeypatch):
    """No TPU is at hand: this is the graph that one would get, compiled by XLA for the CPU."""
    monkeypatch.setattr(devices, "kind", lambda strategy: "TPU")
    settings = {"dropout": 0.1, "dtype": "mixed_bfloat16"}
    models = [small_model(**settings) for _ in range(2)]
    for model in models:
        model.compile(FusedAdam(1e-3, global_clipnorm=1.0), device_tokens=33)
        model.build_optimizer()
    traced, train_step = [], models[0].train_step
    monkeypatch.setattr(
        models[0], "train_step", lambda data: traced.append(data) or train_step(data)
    )
    models[0].fit(dataset([BATCHES[0], BATCHES[2]] * 2), verbose=0)
    assert [tuple(target.shape) for _, target in traced] == [(19, 11), (8, 11)]

    step = tf.function(lambda x: vars(models[1].train_step(x)), jit_compile=True, autograph=False)
    batch = tf.nest.map_structure(tf.constant, BATCHES[0])
    assert "<=" not in step.experimental_get_compiler_ir(batch)()  # How XLA writes a dynamic size.
    report = step(batch)
    assert np.isfinite(report["loss"]) and report["micro_batches"] == 7
    assert np.abs(flat(models[1]) - flat(small_model())).max() == pytest.approx(1e-3, rel=0.01)


def test_the_defaults_are_the_papers():
    model = small_model()
    model.compile()
    optimizer = model.optimizer
    assert (optimizer.beta_1, optimizer.beta_2, optimizer.epsilon) == (0.9, 0.98, 1e-9)
    assert float(optimizer.learning_rate) == pytest.approx(16**-0.5 * 4000**-1.5)
    assert model.loss.label_smoothing == 0.1
    for step in (1, 3999, 4000, 100_000):
        expected = 512**-0.5 * min(step**-0.5, step * 4000**-1.5)
        assert float(PaperSchedule(512)(step - 1)) == pytest.approx(expected, rel=1e-6)


def test_fused_adam_is_keras_adam():
    ours, theirs = (keras.Variable(np.linspace(-1, 1, 7, dtype="float32")) for _ in range(2))
    optimizers = FusedAdam(0.1), keras.optimizers.Adam(0.1, beta_2=0.98, epsilon=1e-9)
    for _ in range(5):
        for optimizer, variable in zip(optimizers, (ours, theirs), strict=True):
            optimizer.apply([tf.cos(3 * variable.value)], [variable])
    assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-5)


@pytest.mark.parametrize(
    ("rows", "device_tokens", "shape"),
    [(10, None, (1, 10, 4)), (10, 24, (3, 4, 4)), (10, 1, (10, 1, 4)), (0, 24, (1, 1, 4))],
)
def test_micro_batches_keep_every_row_and_respect_the_cap(rows, device_tokens, shape):
    source, target = tf.ones((rows, 6)), tf.ones((rows, 4))
    divided = divide(Batch(source, target, source, target, target, target), device_tokens)
    assert divided.weights.shape == shape
    assert np.sum(divided.weights) == 4 * rows


@pytest.mark.parametrize(
    ("capabilities", "precision"),
    [
        ([(6, 0)] * 8, "float32"),
        ([(7, 5)], "float16"),
        ([(9, 0)], "bfloat16"),
        ([(8, 0), (7, 0)], "float16"),
    ],
)
def test_auto_follows_the_oldest_gpu(monkeypatch, capabilities, precision):
    strategy = tf.distribute.get_strategy()
    assert devices.choose_precision("auto", strategy) == "float32"
    assert devices.choose_xla("auto", strategy) == "off"
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: capabilities)
    monkeypatch.setattr(
        tf.config.experimental, "get_device_details", lambda gpu: {"compute_capability": gpu}
    )
    assert devices.choose_precision("auto", strategy) == precision
    assert devices.choose_xla("auto", strategy) == "step"


@pytest.mark.parametrize(
    ("capability", "warns"), [((8, 6), False), ((9, 0), False), ((12, 0), True)]
)
def test_a_gpu_newer_than_tensorflows_kernels_is_named(monkeypatch, capability, warns):
    built = {"cuda_compute_capabilities": ["sm_60", "sm_80", "compute_90"]}
    monkeypatch.setattr(tf.sysconfig, "get_build_info", lambda: built)
    monkeypatch.setattr(devices, "_gpu_capabilities", lambda: [capability] * 2)
    said = []
    monkeypatch.setattr(devices.logger, "warning", said.append)
    devices.warn_of_new_gpus.__wrapped__()
    assert ["capability 12.0" in message for message in said] == [True] * warns


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"steps_per_execution": 0}, "steps_per_execution"),
        ({"loss": "sparse_categorical_crossentropy"}, "from_logits=True"),
        ({"loss": keras.losses.SparseCategoricalCrossentropy()}, "from_logits=True"),
        ({"jit_compile": "all"}, "attention"),
        ({"device_tokens": 0}, "device_tokens"),
    ],
)
def test_what_would_train_wrongly_is_refused(options, words):
    with pytest.raises(UserError, match=words):
        small_model().compile(**options)


@pytest.mark.slow
def test_nested_optimisers_do_not_sum_over_replicas_again():
    def nested():
        return keras.optimizers.MultiOptimizer(keras.optimizers.OptimizerMap(clipping_sgd()))

    plain = fitted(batches=BATCHES[:1])
    assert_allclose(flat(fitted(2, nested, BATCHES[:1])), flat(plain), atol=2e-6)


@pytest.mark.slow
def test_single_batches_regularisers_and_stray_ids(by_the_book):
    model = small_model()
    model.compile(clipping_sgd())
    for inputs, target in BATCHES:
        model.train_on_batch(inputs, target)
    assert_allclose(flat(model), by_the_book, atol=2e-6)

    (source, decoder_input), target = inputs, target
    plain = model.test_on_batch(inputs, target)
    for stray in ((inputs, np.where(target, target, -100)), ((source + 23, decoder_input), target)):
        with pytest.raises(UserError, match="outside 0 to 22"):
            model.test_on_batch(*stray)

    model.embedding.embeddings.regularizer = keras.regularizers.L2(0.01)
    model.compile(device_tokens=30)
    penalty = 0.01 * np.square(model.get_weights()[0]).sum()
    assert model.test_on_batch(inputs, target) == pytest.approx(plain + penalty, rel=1e-5)
    with pytest.raises(UserError, match="plain rate"):
        model.fit(inputs, target, callbacks=[keras.callbacks.ReduceLROnPlateau()])


@pytest.mark.slow
def test_compiled_replicas_leave_only_the_all_reduce_between_their_programs():
    with mirrored(2).scope():
        model = small_model(dropout=0.1, dtype="mixed_float16")
        model.compile(jit_compile="step", device_tokens=30)
    model.build_optimizer()
    ids = tf.TensorSpec([None, None], tf.int64)
    step = tf.function(
        lambda data: model.distribute_strategy.run(model.train_step, (data,)), autograph=False
    )
    nodes = step.get_concrete_function(((ids,) * 4, ids)).graph.as_graph_def().node
    programs = [node for node in nodes if node.attr["_XlaMustCompile"].b]
    assert len(programs) == 2 * 2
    moving = {"Placeholder", "Const", "Identity", "NoOp", "Unpack", "Reshape"}
    moving |= {"Prod", "Pack", "SplitV"}  # TensorFlow's all-reduce "splits" its one vector in one.
    others = [node.op for node in nodes if node not in programs and node.op not in moving]
    assert others == ["CollectiveReduceV2"] * 2 + ["DivNoNan"] * 2  # The loss that each returns.


@pytest.mark.slow
def test_a_bad_id_is_reported_before_anything_is_saved(tmp_path):
    """XLA, like a GPU, lets it pass."""
    (source, inputs), target = BATCHES[2]
    model = small_model(positions="learned", max_length=11)
    model.compile("sgd", jit_compile="step")
    for often, name in ((1, "a.weights.h5"), (1, "a.keras"), ("epoch", "b.keras")):
        saving = keras.callbacks.ModelCheckpoint(
            tmp_path / name, save_freq=often, save_weights_only=name.endswith("h5")
        )
        with pytest.raises(UserError, match="outside 0 to 22"):
            model.fit((source + 23, inputs), target, callbacks=[saving], verbose=0)
    assert not list(tmp_path.iterdir())
    model.fit((source, inputs), target, verbose=0)
    with pytest.raises(UserError, match="longer than the 11 positions"):
        model.fit((np.full((8, 12), 5, "int32"), inputs), target, verbose=0)


@pytest.mark.slow
@pytest.mark.parametrize("jit_compile", ["attention", "step"])
def test_translating_with_a_compiled_model_compiles_nothing(jit_compile):
    model = fitted(batches=BATCHES[1:2], jit_compile=jit_compile)
    graph = tf.function(lambda ids: search(model, ids, DecodingConfig()), autograph=False)
    traced = graph.get_concrete_function(tf.TensorSpec([None, None], tf.int32)).graph
    assert b"_XlaMustCompile" not in traced.as_graph_def().SerializeToString()


@pytest.mark.slow
def test_keras_own_dropout_in_a_users_layer_gets_the_steps_seeds():
    masks = []

    class Noted(keras.layers.Dropout):
        def call(self, inputs, training=False):
            mask = super().call(tf.ones(64), training=True)
            tf.numpy_function(lambda mask: masks.append(mask.tobytes()), [mask], [])
            return inputs

    with mirrored(2).scope():
        model = small_model()
        model.embedding._tracker.unlock()
        model.embedding.output_dropout = Noted(0.5)
        model.compile("sgd")
    model.fit(dataset(BATCHES[:2]), verbose=0)
    assert len(set(masks)) == len(masks) == 2 * 2 * 2
