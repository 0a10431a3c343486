"""The train step, through a user's own `model.fit`."""

import functools

import equations
import gpu_kernels
import keras
import numpy as np
import pytest
import tensorflow as tf
from bigram import Bigram, flat, strategy_of
from numpy.testing import assert_allclose
from small_models import by_equations, padded_batch, small_model

from tf_transformer import UserError
from tf_transformer.backend import cpu_kernels, devices
from tf_transformer.backend.batches import Batch, IdLimits, divide
from tf_transformer.backend.launcher import Launcher
from tf_transformer.config import DecodingConfig, TrainingConfig
from tf_transformer.decoding.search import search
from tf_transformer.model.optimizer import FusedAdam, Muon, PaperSchedule

# With 8 replicas these give unequal shares, and some replicas nothing at all.
BATCHES = [padded_batch(count, seed) for seed, count in enumerate((12, 1, 12))]
# The same sentences in batches of one shape, which XLA compiles only once.
FILLED = tf.nest.map_structure(lambda ids: np.pad(ids, [(0, 12 - len(ids)), (0, 0)]), BATCHES)


def dataset(batches):
    spec = tf.TensorSpec([None, None], tf.int32)
    made = tf.data.Dataset.from_generator(lambda: batches, output_signature=((spec, spec), spec))
    options = tf.data.Options()
    options.autotune.enabled = False  # Its threads are slow to stop.
    return made.apply(tf.data.experimental.assert_cardinality(len(batches))).with_options(options)


def clipping_sgd():
    """Adam would blow rounding noise up where the true gradient is zero."""
    return keras.optimizers.SGD(0.5, global_clipnorm=0.3)


def fitted(replicas=1, optimizer=clipping_sgd, batches=BATCHES, make=small_model, **options):
    with strategy_of(replicas).scope():
        model = make()
        model.compile(optimizer(), **options)
    model.fit(dataset(batches), verbose=0)
    return model


def graph_of_step(model):
    model.build_optimizer()
    ids = tf.TensorSpec([None, None], tf.int64)
    on_all = tf.function(
        lambda data: model.distribute_strategy.run(model.train_step, (data,)), autograph=False
    )
    return on_all.get_concrete_function(((ids,) * 4, ids)).graph.as_graph_def()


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


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"replicas": 8, "device_tokens": 11}, marks=pytest.mark.release),
        {"replicas": 2, "steps_per_execution": 5, "jit_compile": "attention", "batches": FILLED},
        {"replicas": 2, "device_tokens": 22, "jit_compile": "step", "batches": FILLED},
    ],
    ids=["eight replicas", "compiled attention", "compiled step"],
)
def test_a_transformer_on_replicas_makes_the_update_of_the_book(options, by_the_book):
    model = fitted(**options)
    assert_allclose(flat(model), by_the_book, atol=2e-6)
    for weight in model.weights:
        assert all((copy.numpy() == weight.numpy()).all() for copy in weight.value.values)


@functools.cache
def bigram_on_one_device():
    return flat(fitted(make=Bigram))


@pytest.mark.parametrize(
    "options",
    [
        {"device_tokens": 30},
        {"device_tokens": 1, "run_eagerly": True},
        {"jit_compile": "step", "steps_per_execution": 2},
        {"replicas": 2, "device_tokens": 44},
        {"replicas": 2, "device_tokens": 22, "jit_compile": "step", "steps_per_execution": 2},
    ],
    ids=str,
)
def test_every_way_of_dividing_a_batch_makes_the_same_update(options):
    assert_allclose(flat(fitted(make=Bigram, **options)), bigram_on_one_device(), atol=2e-6)


def test_a_subclass_may_ask_which_replica_it_is():
    seen = []

    class Asking(Bigram):
        def call(self, inputs, training=False):
            replica = tf.distribute.get_replica_context()
            total = replica.all_reduce("SUM", replica.replica_id_in_sync_group)
            tf.numpy_function(
                lambda *ids: seen.append(ids), [replica.replica_id_in_sync_group, total], []
            )
            return super().call(inputs)

    fitted(3, batches=BATCHES[:1], make=Asking)
    assert sorted(seen) == [(0, 3), (1, 3), (2, 3)]


@pytest.mark.filterwarnings("ignore:Your input ran out")
@pytest.mark.parametrize("replicas", [1, 2])
def test_several_steps_at_once_find_the_end_of_data_of_unknown_length(replicas):
    with strategy_of(replicas).scope():
        model = Bigram()
        model.compile("sgd", steps_per_execution=2)
    model.fit(dataset(BATCHES).filter(lambda *_: True), epochs=2, verbose=0)
    assert model.optimizer.iterations.numpy() == 2 * len(BATCHES)


@pytest.mark.slow
@pytest.mark.parametrize("replicas", [1, 2])
def test_evaluate_gives_the_loss_and_metrics_per_token(replicas):
    with strategy_of(replicas).scope():
        model = small_model()
        model.compile(metrics=["accuracy"], device_tokens=50)
    loss, right, tokens = 0, 0, 0
    for (sources, inputs), targets in BATCHES:
        for source, decoder_input, target in zip(sources, inputs, targets, strict=True):
            logits = by_equations(model, source[source > 0], decoder_input[target > 0])
            loss += equations.smoothed_loss(logits, target[target > 0], 0.1)
            right += (logits.argmax(-1) == target[target > 0]).sum()
            tokens += len(logits)
    result = model.evaluate(dataset(BATCHES), verbose=0, return_dict=True)
    assert result == pytest.approx({"loss": loss / tokens, "accuracy": right / tokens}, rel=1e-5)


@pytest.mark.parametrize("replicas", [1, 2])
def test_fit_takes_arrays_weights_validation_and_a_keras_loss(replicas):
    (source, inputs), target = padded_batch(6)
    weights = np.array([1, 1, 1, 1, 0, 0], "float32")
    logits = Bigram()((source[:4], inputs[:4]))
    expected = tf.nn.sparse_softmax_cross_entropy_with_logits(target[:4], logits)[target[:4] > 0]
    with strategy_of(replicas).scope():
        model = Bigram()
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
def test_replicas_draw_their_own_dropout(monkeypatch):
    seeds, draw_bits = [], cpu_kernels.random_16_bits

    def recording(shape, seed, draw):
        note = tf.numpy_function(lambda seed: seeds.append((*seed, draw)), [seed], [])
        with tf.control_dependencies([note]):
            return draw_bits(shape, seed, draw)

    monkeypatch.setattr(cpu_kernels, "random_16_bits", recording)
    fitted(
        2, batches=[padded_batch(4)] * 2, make=lambda: small_model(dropout=0.5), device_tokens=11
    )
    sites = 2 + 2 + 3  # The embeddings, the encoder layer and the decoder layer.
    assert len(set(seeds)) == len(seeds) == 2 * 2 * 2 * sites  # Replicas, micro-batches, steps.


@pytest.mark.slow
@pytest.mark.parametrize("jit_compile", ["off", "step"])
def test_a_float16_overflow_on_the_last_replica_skips_the_update_on_all(jit_compile):
    def overflowing_on_id_1(target, logits):
        loss = tf.nn.sparse_softmax_cross_entropy_with_logits(target, logits)
        return loss * tf.where(target == 1, 1e9, 1e-2)

    inputs, target = padded_batch(4)
    poisoned = target.copy()
    poisoned[-1, 0] = 1
    options = {"make": lambda: Bigram(dtype="mixed_float16"), "loss": overflowing_on_id_1}
    options["jit_compile"] = jit_compile
    model = fitted(2, lambda: keras.optimizers.SGD(10.0), [(inputs, poisoned)], **options)
    for variable, first in zip(model.weights, Bigram().get_weights(), strict=True):
        assert all((copy.numpy() == first).all() for copy in variable.value.values)
    assert model.optimizer.dynamic_scale.numpy() == 2**14

    model.fit(dataset([(inputs, target)]), verbose=0)
    exact = fitted(
        1, lambda: keras.optimizers.SGD(10.0), [(inputs, target)], Bigram, loss=overflowing_on_id_1
    )
    assert np.abs(flat(exact) - flat(Bigram())).max() > 0.01
    assert_allclose(flat(model), flat(exact), atol=1e-3)


def nested(rate, **settings):
    adam = keras.optimizers.Adam(rate, global_clipnorm=0.3, **settings)
    return keras.optimizers.MultiOptimizer(keras.optimizers.OptimizerMap(adam))


averaging = functools.partial(keras.optimizers.Adam, use_ema=True, ema_overwrite_frequency=2)


@pytest.mark.parametrize(
    ("optimizer", "jit_compile"),
    [
        *[(FusedAdam, "off"), (FusedAdam, "step"), (Muon, "step")],
        *[(keras.optimizers.Nadam, "off"), (nested, "off"), (averaging, "off")],
    ],
)
def test_optimisers_on_replicas_do_what_keras_does_on_one(optimizer, jit_compile):
    def make():
        return optimizer(1e-2, epsilon=1e-3, weight_decay=0.1)

    one, plain = Bigram(), make()
    one.compile(plain)
    for inputs, target in FILLED:
        with tf.GradientTape() as tape:
            loss = one.compute_loss(y=target, y_pred=one(inputs))
        plain.apply(list(map(tf.convert_to_tensor, tape.gradient(loss, one.weights))), one.weights)
    plain.finalize_variable_values(one.weights)
    two = fitted(2, make, FILLED, Bigram, jit_compile=jit_compile)
    assert np.abs(flat(one) - flat(Bigram())).max() > 0.005
    for single, variable in zip(one.get_weights(), two.weights, strict=True):
        for copy in variable.value.values:
            assert_allclose(copy, single, atol=2e-5)


def test_fit_reports_no_loss_while_float16_overflows_and_then_stops():
    model = Bigram(dtype="mixed_float16")
    model.compile("sgd", lambda target, logits: logits[..., 0] + np.inf)
    assert np.isnan(model.fit(*padded_batch(4), batch_size=1, verbose=0).history["loss"][0])
    with pytest.raises(UserError, match="keeps overflowing"):
        model.fit(*padded_batch(4), batch_size=1, epochs=9, verbose=0)
    assert (flat(model) == flat(Bigram())).all()


def test_a_compiled_step_that_meets_many_shapes_warns_once(caplog):
    launch = Launcher(lambda data: None, tf.distribute.get_strategy(), eagerly=True, loops=False)
    launch.counts_shapes = True
    batches = iter(tf.data.Dataset.range(30).map(lambda n: tf.zeros([tf.maximum(n, 9)])))
    launch(batches, 20)
    assert not caplog.records
    launch(batches, 10)
    assert caplog.text.count("compiles the step anew") == 1


def test_a_tpu_gets_a_static_graph_for_each_shape(monkeypatch):
    monkeypatch.setattr(devices, "kind", lambda strategy: "TPU")
    traced = []

    class Noting(Bigram):
        def train_step(self, data):
            traced.append(tuple(data[1].shape))
            return super().train_step(data)

    fitted(batches=BATCHES * 2, make=Noting)
    assert traced == [(12, 11), (1, 11)]


@pytest.mark.slow
def test_the_tpu_path_is_static_and_compiles_whole(monkeypatch):
    """No TPU is at hand: this is the graph that one would get, compiled by XLA for the CPU."""
    monkeypatch.setattr(devices, "kind", lambda strategy: "TPU")
    model = small_model(dropout=0.1, dtype="mixed_bfloat16")
    before = flat(model)
    model.compile(FusedAdam(1e-3, global_clipnorm=1.0), device_tokens=55)
    model.build_optimizer()
    whole = tf.function(model.train_step, jit_compile=True, autograph=False)
    batch = tf.nest.map_structure(tf.constant, BATCHES[0])
    assert "<=" not in whole.experimental_get_compiler_ir(batch)()  # How XLA writes a dynamic size.
    assert np.isfinite(whole(batch)["loss"]) and model.take_totals().micro_batches == 3
    assert np.abs(flat(model) - before).max() == pytest.approx(1e-3, rel=0.01)


def test_the_defaults_are_the_papers():
    model = small_model()
    model.compile()
    optimizer = model.optimizer
    assert (optimizer.beta_1, optimizer.beta_2, optimizer.epsilon) == (0.9, 0.98, 1e-9)
    assert float(optimizer.learning_rate) == pytest.approx(16**-0.5 * 4000**-1.5)
    assert model.loss.label_smoothing == 0.1
    for n in (1, 3999, 4000, 100_000):
        expected = 512**-0.5 * min(n**-0.5, n * 4000**-1.5)
        assert float(PaperSchedule(512)(n - 1)) == pytest.approx(expected, rel=1e-6)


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
    steps = TrainingConfig().steps_per_execution
    assert steps == TrainingConfig(steps_per_execution="auto").steps_per_execution
    assert devices.choose_steps(steps, strategy) == 1
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: capabilities)
    monkeypatch.setattr(
        tf.config.experimental, "get_device_details", lambda gpu: {"compute_capability": gpu}
    )
    assert devices.choose_precision("auto", strategy) == precision
    assert devices.choose_xla("auto", strategy) == "step"
    assert devices.choose_steps(steps, strategy) > 1 == devices.choose_steps(1, strategy)


@gpu_kernels.needs_the_list
@pytest.mark.parametrize(
    ("capability", "warns"), [((8, 6), False), ((9, 0), False), ((99, 0), True)]
)
def test_a_gpu_newer_than_tensorflows_kernels_is_named(monkeypatch, capability, warns):
    """Only the GPU is made up. The list of kernels is the installed TensorFlow's."""
    monkeypatch.setattr(devices, "_gpu_capabilities", lambda: [capability] * 2)
    said = []
    monkeypatch.setattr(devices.logger, "warning", said.append)
    devices.warn_of_new_gpus.__wrapped__()
    assert ["capability 99.0" in message for message in said] == [True] * warns


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"steps_per_execution": 0}, "steps_per_execution"),
        ({"loss": "sparse_categorical_crossentropy"}, "from_logits=True"),
        ({"loss": keras.losses.SparseCategoricalCrossentropy()}, "from_logits=True"),
        ({"loss": keras.losses.sparse_categorical_crossentropy}, "from_logits=True"),
        ({"device_tokens": "auto"}, "device_tokens"),
        ({"jit_compile": "all"}, "attention"),
        ({"device_tokens": 0}, "device_tokens"),
    ],
)
def test_what_would_train_wrongly_is_refused(options, words):
    with pytest.raises(UserError, match=words):
        Bigram().compile("sgd", **options)


def test_single_batches_make_the_update_of_the_book(by_the_book):
    model = small_model()
    model.compile(clipping_sgd())
    for inputs, target in BATCHES:
        model.train_on_batch(inputs, target)
    assert_allclose(flat(model), by_the_book, atol=2e-6)
    (source, decoder_input), target = inputs, target
    with pytest.raises(UserError, match="outside 0 to 22"):
        model.train_on_batch((source + 23, decoder_input), target)
    model.compile()
    with pytest.raises(UserError, match="plain rate"):
        model.fit(inputs, target, callbacks=[keras.callbacks.ReduceLROnPlateau()])


def test_single_batches_have_regularisers_and_refuse_ids_out_of_range():
    model, (inputs, target) = Bigram(), BATCHES[0]
    model.compile("sgd")
    source, decoder_input = inputs
    plain = model.test_on_batch(inputs, target)
    for stray in ((inputs, np.where(target, target, -100)), ((source + 23, decoder_input), target)):
        with pytest.raises(UserError, match="outside 0 to 22"):
            model.test_on_batch(*stray)

    model.embedding.embeddings.regularizer = keras.regularizers.L2(0.01)
    model.compile("sgd", device_tokens=30)
    penalty = 0.01 * np.square(model.get_weights()[0]).sum()
    assert model.test_on_batch(inputs, target) == pytest.approx(plain + penalty, rel=1e-5)


@pytest.mark.slow
def test_compiled_replicas_leave_only_the_all_reduce_between_their_programs():
    with strategy_of(2).scope():
        model = small_model(dropout=0.1, dtype="mixed_float16")
        model.compile(jit_compile="step", device_tokens=30)
    nodes = graph_of_step(model).node
    programs = [node for node in nodes if node.attr["_XlaMustCompile"].b]
    # Each device has programs of its own, which hold its own variables.
    assert len(programs) == len({node.attr["f"].func.name for node in programs}) == 2 * 2
    moving = {"Placeholder", "Const", "Identity", "NoOp", "Unpack", "Reshape", "Cast"}
    moving |= {"Prod", "Pack", "SplitV"}  # TensorFlow's all-reduce "splits" its one vector in one.
    others = [node.op for node in nodes if node not in programs and node.op not in moving]
    assert others == ["CollectiveReduceV2"] * 2


def test_a_bad_id_is_reported_before_anything_is_saved(tmp_path):
    """XLA, like a GPU, lets it pass."""
    (source, inputs), target = BATCHES[2]
    model = Bigram()
    model.id_limits = small_model(positions="learned", max_length=11).id_limits
    assert model.id_limits == IdLimits(23, 0, 11)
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
        model.fit((np.full((12, 12), 5, "int32"), inputs), target, verbose=0)


@pytest.mark.slow
@pytest.mark.parametrize("jit_compile", ["attention", "step"])
def test_translating_with_a_compiled_model_compiles_nothing(jit_compile):
    model = small_model()
    model.compile("sgd", jit_compile=jit_compile)
    assert b"_XlaMustCompile" in graph_of_step(model).SerializeToString()
    graph = tf.function(lambda ids: search(model, ids, DecodingConfig()), autograph=False)
    traced = graph.get_concrete_function(tf.TensorSpec([None, None], tf.int32)).graph
    assert b"_XlaMustCompile" not in traced.as_graph_def().SerializeToString()


def with_keras_dropout(note):
    class Noisy(Bigram):
        def __init__(self):
            super().__init__()
            self._tracker.unlock()
            self.dropout = keras.layers.Dropout(0.5)

        def call(self, inputs, training=False):
            return note(super().call(inputs), self.dropout(tf.ones(64), training=True))

    return Noisy


def test_keras_own_dropout_in_a_users_layer_gets_the_steps_seeds():
    masks = []

    def note(logits, mask):
        tf.numpy_function(lambda mask: masks.append(mask.tobytes()), [mask], [])
        return logits

    fitted(2, batches=[padded_batch(4)] * 2, make=with_keras_dropout(note), device_tokens=11)
    assert len(set(masks)) == len(masks) == 2 * 2 * 2  # Replicas, micro-batches, steps.


def test_keras_own_dropout_follows_the_steps_seed_under_xla_too():
    def trained(seed):
        model = with_keras_dropout(lambda logits, mask: logits * mask[:23])()
        model.compile("sgd", jit_compile="step")
        model.dropout_seed = seed
        model.train_on_batch(*BATCHES[0])
        return flat(model)

    first = trained(1)
    assert (trained(1) == first).all() and (trained(2) != first).any()
