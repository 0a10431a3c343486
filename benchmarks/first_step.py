"""How long `fit` takes to finish its first step on several logical CPU replicas.

The model has base's 6+6 layers and 8 heads, so its graph is as large as base's. It is narrow, so
that the time is tracing and compiling, and not arithmetic.
"""

import argparse
import time

import tf_transformer as tft  # isort: skip

import keras
import numpy as np
import tensorflow as tf

from tf_transformer.training.cluster import logical_cpus


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicas", type=int, default=8)
    parser.add_argument("--layers", type=int, default=6, help="in each stack")
    parser.add_argument("--jit_compile", default="off", choices=("off", "attention", "step"))
    options = parser.parse_args()
    reduction = tf.distribute.ReductionToOneDevice()
    strategy = tf.distribute.MirroredStrategy(logical_cpus(options.replicas), reduction)
    depth = {"num_encoder_layers": options.layers, "num_decoder_layers": options.layers}
    config = tft.TransformerConfig.base(vocab_size=1000, d_model=64, d_ff=256, **depth)
    ids = np.random.default_rng(0).integers(4, 1000, (4 * options.replicas, 24))
    batches = tf.data.Dataset.from_tensors(((ids, ids), ids)).repeat(6)
    with strategy.scope():
        model = tft.Transformer(config)
        model.compile(jit_compile=options.jit_compile, device_tokens=48)
    model.build_optimizer()

    clocks = []

    def note(batch: int = 0, logs: object = None) -> None:
        clocks.append((time.perf_counter(), time.process_time()))

    note()
    model.fit(
        batches, callbacks=[keras.callbacks.LambdaCallback(on_train_batch_end=note)], verbose=0
    )
    first, *later = np.diff(clocks, axis=0)
    for name, (wall, cpu) in (("First step", first), ("Later steps", np.median(later, 0))):
        print(f"{name}: {wall:.2f} s, and {cpu:.2f} s of CPU time.")


if __name__ == "__main__":
    main()
