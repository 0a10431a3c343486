"""What a run does at a checkpoint. Of several workers, only the first, the chief, does it."""

import copy
import logging
from collections.abc import Mapping
from concurrent.futures import Future
from typing import NoReturn

import numpy as np

from tf_transformer.backend import lora
from tf_transformer.config import TrainingConfig
from tf_transformer.errors import UserError
from tf_transformer.model import Transformer
from tf_transformer.training import checkpoints, schedule
from tf_transformer.training.background import Background
from tf_transformer.training.checkpoints import RunState
from tf_transformer.training.profiler import Profiler
from tf_transformer.training.reporting import Line, Reporter
from tf_transformer.training.run_directory import RunDirectory
from tf_transformer.training.stopwatch import Stopwatch
from tf_transformer.training.validation import Outputs, Validation, Validator

logger = logging.getLogger(__name__)

_VALIDATION_SHARE = 0.1  # Of the time in steps.
_FREE_SECONDS = 10.0  # Validation may take this long in all, however short the run is.


class Chief:
    """Training waits only for what needs a device: copying the weights, and translating.

    Writing, scoring and plotting follow in the background. Each checkpoint first waits for the
    work of the one before, which bounds memory and lets it store all earlier scores.
    """

    def __init__(
        self,
        run: RunDirectory,
        config: TrainingConfig,
        state: RunState,
        stopwatch: Stopwatch,
        background: Background,
        validator: Validator,
        reporter: Reporter,
        profiler: Profiler,
    ) -> None:
        self.run, self.validator, self.reporter, self.profiler = run, validator, reporter, profiler
        self.at_step_0: Validation | None = None  # A fine-tune's, if this process has scored it.
        self._config, self._state = config, state
        self._stopwatch, self._background = stopwatch, background
        self._writing: Future[None] | None = None
        self._saved_step = state.step
        self._validation_seconds = 0.0  # How long the last one held up training.
        self._has_said_it_is_slow = False

    @property
    def has_failed(self) -> bool:
        return self._background.error is not None

    def wait(self) -> None:
        """Waits for the background, and raises its error if it has one."""
        with self._stopwatch.timing("checkpoints"):
            self._background.wait(self._writing)
        with self._stopwatch.timing("validation"):
            self._background.wait()

    def save(self, model: Transformer) -> None:
        self.wait()
        with self._stopwatch.timing("checkpoints"):
            values = checkpoints.snapshot(model)
            self._state.times = self._stopwatch.read()
            self._writing = self._background.submit(self._write, values, copy.deepcopy(self._state))

    def review(self, model: Transformer) -> None:
        """Follows a regular checkpoint: validates it if there is time, and logs its line."""
        outputs = None
        if self._should_validate():
            before = self._stopwatch.read()["validation"]
            with self._stopwatch.timing("validation"):
                self.validator.model.set_weights(lora.merged_weights(model))
                with self._stopwatch.timing("compiling"):
                    self.validator.warm_up()
                outputs = self.validator.run_model(self.validator.sets)
            self._validation_seconds = self._stopwatch.read()["validation"] - before
        self._background.submit(self._conclude, self.reporter.show(), outputs)

    def log(self) -> None:
        self._background.submit(self.reporter.write, self.reporter.show())

    def give_up(self, reason: str) -> NoReturn:
        """Ends a run that has diverged, once it is known which checkpoint it keeps."""
        self.wait()
        raise self._diverged(reason, self._state.step)

    def steps_to_average(self) -> list[int]:
        """The last regular checkpoints, whether or not there was time to validate them."""
        return [step for step, _ in self._state.scores[-self._config.average_checkpoints :]]

    def _should_validate(self) -> bool:
        """Whether validation would stay within its share of the run, or is needed anyway."""
        config, state = self._config, self._state
        progress = schedule.progress(config, state)
        # The run saves up for two validations at its end: of the last checkpoint, and of the mean.
        needed = self._validation_seconds * (1 + 2 * progress)
        allowed = max(_VALIDATION_SHARE * state.seconds, _FREE_SECONDS)
        is_affordable = self._stopwatch.read()["validation"] + needed <= allowed
        if is_affordable or progress >= 1 or not self._validation_seconds:
            return True
        if not self._has_said_it_is_slow:
            self._has_said_it_is_slow = True
            consequence = (
                "--early_stopping needs every score, so it goes on. Raise --checkpoint_steps, or "
                "give a smaller --eval_data."
                if config.early_stopping
                else "It will run less often. Checkpoints are still saved and averaged as before."
            )
            logger.info(
                f"Validation takes {self._validation_seconds:.1f} s. At every checkpoint, that is "
                f"more than a tenth of the run. {consequence}"
            )
        return bool(config.early_stopping)

    def _write(self, values: Mapping[str, np.ndarray], state: RunState) -> None:
        """Runs in the background."""
        if not all(np.isfinite(value).all() for value in values.values()):
            raise self._diverged("A weight is not finite", state.step)
        try:
            self.run.checkpoints.save(values, state)
        except OSError as error:
            raise UserError(
                f"The checkpoint of step {state.step} could not be written in "
                f"{self.run.path}: {error.strerror or error}. Make room; the same command "
                f"then goes on from step {self._saved_step}."
            ) from None
        self._saved_step = state.step

    def _conclude(self, line: Line, outputs: Outputs | None) -> None:
        """Runs in the background."""
        step, result = line.record["step"], outputs and outputs.score()
        if result:
            self.validator.keep_if_best([step], result)
        if step:
            self._state.scores.append((step, result.bleu if result else None))
        else:
            self.at_step_0 = result
        self.reporter.write(line, result)
        self.run.checkpoints.keep_only(self.steps_to_average())

    def _diverged(self, reason: str, step: int) -> UserError:
        saved = self._saved_step
        kept = f"The checkpoint of step {saved} is kept" if saved else "No checkpoint was made yet"
        return UserError(
            f"{reason} at step {step}. {kept}. Go on with a lower "
            "--learning_rate, more --warmup_steps, --clip_norm=1 or --precision=float32."
        )
