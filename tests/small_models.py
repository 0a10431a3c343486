"""Small random models and batches."""

import equations
import numpy as np

import tf_transformer as tft


def randomize(layer, seed=0, scale=0.3):
    """Fresh biases are 0 and fresh gains 1, which would hide a fault in either."""
    generator = np.random.default_rng(seed)
    layer.set_weights([generator.normal(0, scale, w.shape) + (w == 1) for w in layer.get_weights()])
    return layer


SMALL = {"vocab_size": 23, "d_model": 16, "d_ff": 24, "num_heads": 2, "dropout": 0}
SMALL |= {"num_encoder_layers": 1, "num_decoder_layers": 1}


# Every variant beyond the paper's is in one of the two. Short distances reach the last bucket.
RELATIVE = {"positions": "relative", "relative_buckets": 8, "relative_max_distance": 7}
RELATIVE |= {"norm": "rms", "norm_first": True, "use_bias": False, "attention": "dot_product"}
RELATIVE |= {"gated": True, "activation": "gelu_tanh", "embedding_scale": 1.5, "logit_scale": 0.5}
RELATIVE |= {"num_heads": 4, "num_kv_heads": 2, "d_k": 6, "d_v": 6}
ROTARY = {"positions": "rotary", "num_heads": 4, "num_kv_heads": 1, "tie_output": False}
ROTARY |= {"gated": True, "activation": "swish", "logit_scale": 0.7, "output_bias": True}


def small_model(seed=0, dtype=None, **changes):
    return randomize(tft.Transformer(tft.TransformerConfig(**SMALL | changes), dtype=dtype), seed)


def by_equations(model, source, decoder_input, **changes):
    """The logits that `small_model(**changes)` should give for one pair, with `model`'s weights."""
    given = SMALL | changes
    settings = {name: given[name] for name in equations.Settings._fields if name in given}
    return equations.transformer(equations.Settings(**settings), model, source, decoder_input)


def pad(rows, width=None):
    width = width or max(map(len, rows))
    return np.array([[*row, *[0] * (width - len(row))] for row in rows], np.int32)


def sentences(count, seed, longest=9):
    generator = np.random.default_rng(seed)
    return [[*generator.integers(4, 23, generator.integers(1, longest)), 3] for _ in range(count)]


def padded_batch(count=5, seed=0):
    """((source_ids, decoder_input_ids), target_ids), with unequal widths."""
    sources, targets = sentences(count, seed, 7), sentences(count, seed + 100, 10)
    inputs = [[2, *target[:-1]] for target in targets]
    return (pad(sources, 8), pad(inputs, 11)), pad(targets, 11)
