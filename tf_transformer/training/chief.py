"""What a run does at a checkpoint. Of several workers, only the first, the chief, does it."""

import copy
import logging
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NoReturn, Self

import numpy as np

from tf_transformer.backend import lora
from tf_transformer.errors import UserError
from tf_transformer.model import Transformer
from tf_transformer.training import checkpoints, schedule
from tf_transformer.training.checkpoints import RunState
from tf_transformer.training.plan import Plan
from tf_transformer.training.reporting import Line, Profiler, Reporter
from tf_transformer.training.stopwatch import Stopwatch
from tf_transformer.training.validation import Outputs, Validator

logger = logging.getLogger(__name__)


class Chief:
    """Training waits only for what needs a device: copying the weights, and translating.

    Writing, scoring and plotting follow in the background, in order, and stop at the first failure.
    So a run that is killed at any moment can be resumed. Each checkpoint first waits for the work
    of the one before, which bounds memory and lets it store all earlier scores.
    """

    def __init__(
        self,
        plan: Plan,
        model: Transformer,
        state: RunState,
        stopwatch: Stopwatch,
        validator: Validator,
        flops_per_token: float,
    ) -> None:
        self.run, self.validator = plan.run, validator
        self.reporter = Reporter(plan, model, state, stopwatch, flops_per_token)
        self.profiler = Profiler(plan.training.profiled, plan.run.logs, state.step)
        self._plan, self._model, self._state, self._stopwatch = plan, model, state, stopwatch
        self._background = ThreadPoolExecutor(max_workers=1)
        self._error: Exception | None = None
        self._writing = self._later(lambda: None)
        self._saved_step = state.step
        self._has_said_it_skips = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        """Finishes the background's tasks. After Ctrl-C, only the one that has begun."""
        self._background.shutdown(cancel_futures=kind is KeyboardInterrupt)
        self.profiler.close()

    @property
    def has_failed(self) -> bool:
        return self._error is not None

    def wait(self) -> None:
        """Waits for the background, and raises its error if it has one."""
        with self._stopwatch.timing("checkpoints"):
            self._writing.result()
        with self._stopwatch.timing("validation"):
            self._later(lambda: None).result()
        if self._error:
            raise self._error

    def save(self) -> None:
        self.wait()
        with self._stopwatch.timing("checkpoints"):
            values = checkpoints.snapshot(self._model)
            self._state.times = self._stopwatch.read()
            self._writing = self._later(self._write, values, copy.deepcopy(self._state))

    def review(self, has_checkpoint: bool) -> None:
        """Logs the step's line of metrics. A regular checkpoint may also be validated."""
        if not has_checkpoint:
            self._later(self.reporter.write, self.reporter.show())
            return
        validator = self.validator
        outputs = None
        if self._should_validate():
            with self._stopwatch.timing("validation"):
                validator.model.set_weights(lora.merged_weights(self._model))
                if self._state.step == 0 and validator.threads > 1:
                    # Tracing the first step leaves all but one of the lanes' cores free.
                    line = self.reporter.show()
                    self._later(validator.warm_up)
                    self._later(lambda: self._conclude(line, validator.run_model(validator.sets)))
                    return
                with self._stopwatch.timing("compiling"):
                    outputs = validator.warm_up()
                outputs = outputs or validator.run_model(validator.sets)
        self._later(self._conclude, self.reporter.show(), outputs)

    def give_up(self, reason: str) -> NoReturn:
        """Ends a run that has diverged, once it is known which checkpoint it keeps."""
        self.wait()
        raise self._diverged(reason, self._state.step)

    def steps_to_average(self) -> list[int]:
        """The last regular checkpoints, whether or not they were validated."""
        return [step for step, _ in self._state.scores[-self._plan.training.average_checkpoints :]]

    def _should_validate(self) -> bool:
        config, searched = self._plan.training, self.validator.searched_tokens
        if schedule.validates(config, self._state, searched, bool(self._plan.init_from)):
            return True
        if not self._has_said_it_skips:
            self._has_said_it_skips = True
            logger.info(
                f"Only one in {schedule.validation_interval(config, searched)} checkpoints is "
                "validated, to keep validation to a tenth of the work. All are saved and averaged."
            )
        return False

    def _later(self, task: Callable[..., object], *arguments: Any) -> Future[None]:
        def unless_one_has_failed() -> None:
            try:
                if self._error is None:
                    task(*arguments)
            except Exception as error:
                self._error = error

        return self._background.submit(unless_one_has_failed)

    def _write(self, values: Mapping[str, np.ndarray], state: RunState) -> None:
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
        step, result = line.record["step"], outputs and outputs.score()
        if result:
            self.validator.keep_if_best([step], result)
        if step:
            self._state.scores.append((step, result.bleu if result else None))
        self.reporter.write(line, result)
        self.run.checkpoints.keep_only(self.steps_to_average())

    def _diverged(self, reason: str, step: int) -> UserError:
        saved = self._saved_step
        kept = f"The checkpoint of step {saved} is kept" if saved else "No checkpoint was made yet"
        return UserError(
            f"{reason} at step {step}. {kept}. Go on with a lower "
            "--learning_rate, more --warmup_steps, --clip_norm=1 or --precision=float32."
        )
