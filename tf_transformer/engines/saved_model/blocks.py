"""The layout in which a SavedModel computes, chosen for TensorFlow's CPU library, oneDNN.

oneDNN multiplies by a matrix in narrow blocks of columns, and copies a plain matrix into such
blocks at every product. For the few rows of a decoding step, that takes a third of the time. So
large matrices are stored in blocks, which a batched product reads where they lie.

Constants would not do. TensorFlow keeps the blocks of a constant only as its first call wanted
them, and for a convolution their width depends on the number of rows. Besides, each signature would
get a copy, and a graph cannot pass 2 GB.
"""

import string
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_transformer.backend.passes import Layout
from tf_transformer.model import Transformer

WIDTH = 64
LEAST_SIZE = 512 * 512  # A smaller matrix is multiplied faster whole, and on one thread.


class Blocks(Layout):
    """Holds each large matrix [inputs, outputs] of a model as [blocks, inputs, WIDTH]."""

    def __init__(self, model: Transformer) -> None:
        uses = [(weight, False) for weight in model.weights if weight.name == "kernel"]
        self._stored = {
            (id(weight), transposed): _in_blocks(weight.numpy().T if transposed else weight.numpy())
            for weight, transposed in (*uses, (model.embedding.output_matrix, True))
            if weight.ndim == 2 and np.prod(weight.shape) >= LEAST_SIZE
        }

    def matmul(self, rows: tf.Tensor, kernel: tf.Tensor, transposed: bool) -> tf.Tensor:
        if (blocks := self._stored.get((id(kernel), transposed))) is None:
            return super().matmul(rows, kernel, transposed)
        parts = self.transpose(tf.matmul(rows, blocks), (1, 0, 2))
        padded, outputs = blocks.shape[0] * WIDTH, kernel.shape[0 if transposed else 1]
        product = tf.reshape(parts, [-1, padded])
        return product if padded == outputs else product[:, :outputs]

    def gather(self, table: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
        """A tied embedding is read from the output projection's blocks, and so is stored once."""
        if (blocks := self._stored.get((id(table), True))) is None:
            return super().gather(table, ids)
        ids, depth = tf.expand_dims(tf.cast(ids, tf.int64), -1), table.shape[1]
        places = (ids // WIDTH * depth + np.arange(depth)) * WIDTH + ids % WIDTH
        return tf.gather(tf.reshape(blocks, [-1]), places)

    def transpose(self, x: tf.Tensor, axes: Sequence[int]) -> tf.Tensor:
        """oneDNN wakes every thread for a Transpose, however small, but not for an Einsum."""
        names = string.ascii_lowercase[: len(axes)]
        return tf.einsum(f"{names}->{''.join(names[axis] for axis in axes)}", x)


def _in_blocks(matrix: np.ndarray) -> tf.Variable:
    padded = np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % WIDTH)])
    with tf.device("CPU"):  # It is only written, and a GPU may be full.
        return tf.Variable(padded.reshape(len(matrix), -1, WIDTH).swapaxes(0, 1), trainable=False)
