"""Searching for translations in TensorFlow: pure functions of a step callback."""

import tf_transformer.quiet_start
