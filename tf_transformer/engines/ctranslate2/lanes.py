"""Opening a CTranslate2 model on a device, and sharing work out among its threads."""

import collections
import contextlib
import ctypes
import functools
import importlib.util
import itertools
import logging
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from tf_transformer import runtime
from tf_transformer.engines.engine import EngineConfig, count_threads
from tf_transformer.errors import UserError
from tf_transformer.stored import layout

try:
    import ctranslate2
except ImportError:
    raise UserError("This format needs CTranslate2: pip install ctranslate2") from None

logger = logging.getLogger(__name__)

_MOST_LANES = 8  # Batches that a CPU searches side by side; each needs its own memory.
_FEWEST_IN_A_LANE = 4  # Sentences. With fewer, the threads share each op instead.

Share = TypeVar("Share")
Result = TypeVar("Result")


class Lanes:
    """One translator whose threads share each op, and one with a lane for each batch."""

    def __init__(self, directory: Path, options: EngineConfig, any_piece: str) -> None:
        self._directory, self._options = directory.resolve(), options
        self._stamp = _stamp(directory)
        self._callers: set[object] = set()
        threads = count_threads(_MOST_LANES)
        self.alone = self._open_on_a_gpu(any_piece) or self._open(
            "cpu", 1 + (threads == 1), threads
        )

    def count(self, sentences: int) -> int:
        """How many lanes so many sentences should be shared among."""
        lanes = min(count_threads(), _MOST_LANES)
        are_many = lanes > 1 and sentences >= _FEWEST_IN_A_LANE * lanes
        return lanes if are_many and self.side_by_side is not self.alone else 1

    def map(
        self, work: Callable[[Any, Share], Result], shares: Iterable[Share], lanes: int
    ) -> Generator[Result, None, None]:
        """`work(translator, share)` for each share, in order.

        Waiting inside CTranslate2 is deaf to Ctrl-C, so other threads do that. A caller does not
        queue behind another, but takes the spare lane.
        """
        translator = self.side_by_side if lanes > 1 or self._callers else self.alone
        self._callers.add(pool := ThreadPoolExecutor(lanes))
        try:
            futures = (pool.submit(work, translator, share) for share in shares)
            ahead = collections.deque(itertools.islice(futures, 2 * lanes))
            while ahead:
                result = ahead.popleft().result()
                ahead.extend(itertools.islice(futures, 1))
                yield result
        finally:
            self._callers.remove(pool)
            pool.shutdown(wait=False, cancel_futures=True)

    @functools.cached_property
    def side_by_side(self) -> Any:
        """It loads the weights once more, so it is not made before it is needed."""
        lanes = min(count_threads(), _MOST_LANES)
        if lanes == 1 or self.alone.device != "cpu" or _stamp(self._directory) != self._stamp:
            return self.alone
        return self._open("cpu", lanes + 1, count_threads() // lanes)

    def _open_on_a_gpu(self, any_piece: str) -> Any:
        if not ctranslate2.get_cuda_device_count():
            return None
        load_cublas()
        try:
            translator = self._open("cuda", 2, 1)
            translator.score_batch([[any_piece]], [[]])  # Only this loads CUDA's libraries.
        except RuntimeError as error:
            logger.warning(f"CTranslate2 cannot use the GPU, so it runs on the CPU: {error}")
            return None
        return translator

    def _open(self, device: str, lanes: int, threads: int) -> Any:
        precision, supported = self._options.precision, ctranslate2.get_supported_compute_types
        where = "this CPU" if device == "cpu" else "this GPU"
        self._options.refuse_unsupported(f"A CTranslate2 export on {where}", *supported(device))
        with runtime.quiet_native_log():  # It remarks that a CPU runs float16 weights in float32.
            return ctranslate2.Translator(
                str(self._directory),
                device,
                compute_type="default" if precision == "auto" else precision,
                inter_threads=lanes,
                intra_threads=threads,
            )


def load_cublas() -> None:
    """CTranslate2 asks for cuBLAS by its bare name, which finds pip's copy only if it is loaded."""
    nvidia = importlib.util.find_spec("nvidia")
    for folder in (nvidia and nvidia.submodule_search_locations) or ():
        for name in ("libcublasLt.so.12", "libcublas.so.12"):  # The second needs the first.
            with contextlib.suppress(OSError):  # The system may have its own.
                ctypes.CDLL(str(Path(folder, "cublas", "lib", name)))


def _stamp(directory: Path) -> tuple[int, int] | None:
    """Changes if the export is removed or replaced while it is in use."""
    path = directory / layout.CTRANSLATE2
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.is_file() else None
