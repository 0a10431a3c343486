"""Searching for translations in TensorFlow: pure functions of a step callback."""
