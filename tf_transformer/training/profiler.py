"""A trace of some of a run's steps, for TensorBoard's profiler."""

import contextlib
import logging
from pathlib import Path

import tensorflow as tf

logger = logging.getLogger(__name__)


class Profiler(contextlib.ExitStack):
    """A run that ends before the last of the `steps` writes what it has on leaving."""

    def __init__(self, steps: range, directory: Path, steps_done: int) -> None:
        super().__init__()
        self._steps, self._directory, self._is_on = steps, directory, False
        self._marker = contextlib.ExitStack()
        if steps and steps[-1] <= steps_done:
            logger.warning(f"--profile_steps lie before step {steps_done:,}, so none is traced.")

    def before(self, step: int) -> None:
        if step not in self._steps:
            return
        if not self._is_on:
            self._is_on = True
            self.callback(logger.info, f"Wrote a profile: tensorboard --logdir={self._directory}")
            self.enter_context(tf.profiler.experimental.Profile(str(self._directory)))
            self.enter_context(self._marker)
        self._marker.enter_context(tf.profiler.experimental.Trace("train", step_num=step, _r=1))

    def after(self, step: int) -> None:
        self._marker.close()
        if self._is_on and step >= self._steps[-1]:
            self.close()
