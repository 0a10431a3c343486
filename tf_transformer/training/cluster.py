"""The devices of a run, and what its worker processes tell each other."""

import itertools
import json
import logging
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_transformer import runtime
from tf_transformer.backend import graphs
from tf_transformer.config import TrainingConfig
from tf_transformer.errors import UserError

logger = logging.getLogger(__name__)

_GROUP = 1_000_003  # Far above the keys that `tf.distribute` counts up for its own collectives.
_CHUNK = 2**22  # Words that are sent at once.
_MOST_LANES = 4  # Each holds a gradient of its own, and adds seconds to the first step.
_FEWEST_TOKENS = 256  # In a lane.
_TPU_HINT = (
    "On a TPU VM, set NEXT_PLUGGABLE_DEVICE_USE_C_API=true, and TF_PLUGGABLE_DEVICE_LIBRARY_PATH "
    "to the path of libtpu.so."
)


class Cluster:
    """A strategy and the processes that share it: usually one, which is the chief.

    Only the chief touches the run directory and tells the others what they need, so workers need
    no shared disk. All workers must make the same calls in the same order.
    """

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self.strategy = strategy
        self.workers, self.is_chief = 1, True
        if isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
            jobs = strategy.cluster_resolver.cluster_spec().as_dict()
            self.workers = len(jobs.get("chief", ())) + len(jobs.get("worker", ()))
            self.is_chief = strategy.extended.should_checkpoint
        self._instances = itertools.count(_GROUP)
        if isinstance(strategy, tf.distribute.MirroredStrategy):
            # If a device fails in a strategy's first all-reduce, all later ones are cancelled. So
            # the first must not be that of a step, which may run out of memory and be tried again.
            replica = tf.distribute.get_replica_context
            graphs.traced(lambda: strategy.run(lambda: replica().all_reduce("SUM", 1.0)))()

    def sum(self, numbers: np.ndarray | list[int]) -> np.ndarray:
        """Whole numbers, summed over the workers."""
        numbers = np.asarray(numbers, np.int64)
        if self.workers == 1:
            return numbers
        with tf.device("CPU:0"):
            return tf.raw_ops.CollectiveReduceV2(
                input=numbers,
                group_size=self.workers,
                group_key=_GROUP,
                instance_key=next(self._instances),
                ordering_token=[],
                merge_op="Add",
                final_op="Id",
            ).numpy()

    def on_chief(self, action: Callable[[], Any]) -> Any:
        """Acts on the chief while the others wait. All get its result, by way of JSON."""
        return json.loads(self.from_chief(lambda: json.dumps(action()).encode()))

    def from_chief(self, produce: Callable[[], bytes]) -> bytes:
        """What `produce` gives on the chief. If it meets a user's mistake, all workers raise it."""
        if self.workers == 1:
            return produce()
        content, failed = b"", False
        if self.is_chief:
            try:
                content = produce()
            except (UserError, OSError) as error:
                content, failed = str(error).encode(), True
        size, failed = self.sum([len(content), failed]).tolist()
        words = np.frombuffer(content.ljust(size + -size % 8, b"\0"), np.int64)
        chunks = (self.sum(words[start : start + _CHUNK]) for start in range(0, len(words), _CHUNK))
        content = b"".join(chunk.tobytes() for chunk in chunks)[:size]
        if failed:
            raise UserError(content.decode())
        return content


def choose_lanes(config: TrainingConfig) -> int:
    """The number of lanes. With several, each op gets one thread, so call it before any op runs.

    By default each core gets a lane, if there are few cores and the user has not set the threads.
    """
    elsewhere = config.tpu or os.environ.get("TF_CONFIG") or tf.config.get_visible_devices("GPU")
    if elsewhere or config.cpu_replicas or config.jit_compile not in ("auto", "off"):
        return config.cpu_lanes or 1
    tokens = min(config.batch_tokens, config.device_tokens or config.batch_tokens)
    cores = runtime.cores()
    suits = cores <= min(_MOST_LANES, tokens // _FEWEST_TOKENS)
    lanes = cores if suits and "TF_NUM_INTRAOP_THREADS" not in os.environ else 1
    if (lanes := config.cpu_lanes or lanes) > 1:
        try:
            tf.config.threading.set_intra_op_parallelism_threads(1)
            tf.config.threading.set_inter_op_parallelism_threads(cores)
        except RuntimeError:  # TensorFlow has made its threads already.
            return config.cpu_lanes or 1
    return lanes


def make_strategy(config: TrainingConfig) -> tf.distribute.Strategy:
    """The strategy that the settings ask for. Call it before TensorFlow has computed anything."""
    if config.tpu:
        try:
            resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu=config.tpu)
            tf.config.experimental_connect_to_cluster(resolver)
            tf.tpu.experimental.initialize_tpu_system(resolver)
        except (ValueError, RuntimeError, ImportError, tf.errors.OpError) as error:
            cause = str(error).partition("\n")[0]
            raise UserError(f"--tpu={config.tpu} cannot be reached: {cause}\n{_TPU_HINT}") from None
        return tf.distribute.TPUStrategy(resolver)
    if count_workers(config):
        if config.cpu_replicas:
            raise UserError("--cpu_replicas is for one process; unset TF_CONFIG or omit it.")
        logger.info("Waiting for the other workers.")
        # Left to itself, this strategy would send the gradients of GPUs through gRPC.
        ways = tf.distribute.experimental.CommunicationImplementation
        way = ways.NCCL if tf.config.get_visible_devices("GPU") else ways.RING
        options = tf.distribute.experimental.CommunicationOptions(implementation=way)
        try:
            return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
        except tf.errors.OpError as error:
            cause = error.message.partition("\n")[0]
            raise UserError(
                f"The workers could not meet ({cause}). Check that the addresses in TF_CONFIG "
                "are free and reachable."
            ) from None
    if config.cpu_replicas:
        return tf.distribute.MirroredStrategy(
            logical_cpus(config.cpu_replicas), tf.distribute.ReductionToOneDevice()
        )
    if config.strategy == "mirrored" or len(tf.config.get_visible_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()


def count_workers(config: TrainingConfig) -> int:
    """Those that TF_CONFIG names, without meeting them; 0 for a run of one process."""
    is_set = os.environ.get("TF_CONFIG", "{}") not in ("", "{}")
    if config.tpu or not (
        config.strategy == "multi_worker" or config.strategy == "auto" and is_set
    ):
        return 0
    _check_tf_config()
    return sum(map(len, json.loads(os.environ["TF_CONFIG"])["cluster"].values()))


def logical_cpus(count: int) -> list[str]:
    """Divides the CPU into `count` devices, unless it is divided into as many already."""
    cpu = tf.config.list_physical_devices("CPU")[0]
    if len(tf.config.get_logical_device_configuration(cpu) or ()) < count:
        division = [tf.config.LogicalDeviceConfiguration()] * count
        tf.config.set_logical_device_configuration(cpu, division)
    return [f"CPU:{number}" for number in range(count)]


def _check_tf_config() -> None:
    example = (
        '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
    )
    try:
        described = json.loads(os.environ["TF_CONFIG"])
        task = described["task"]
        described["cluster"][task["type"]][int(task["index"])]
        if not set(described["cluster"]) <= {"chief", "worker"}:
            raise ValueError
    except (KeyError, IndexError, TypeError, ValueError):
        raise UserError(
            f"Training on several workers needs TF_CONFIG to name them and this one: {example}"
        ) from None
