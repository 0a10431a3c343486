"""Translating with a TFLite export, on LiteRT and NumPy alone."""

import collections
import contextlib
import functools
import logging
import queue
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import numpy as np

from tf_transformer.config import SEARCH_OPTIONS, DecodingConfig
from tf_transformer.engines import numpy_search
from tf_transformer.engines.engine import (
    Engine,
    EngineConfig,
    Hypothesis,
    count_threads,
    refuse_sampling,
)
from tf_transformer.errors import UserError
from tf_transformer.stored import layout
from tf_transformer.text.shortlist import Shortlist

try:
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    from tf_transformer.engines.tflite.dynamic_steps import DynamicSteps
    from tf_transformer.engines.tflite.fixed_steps import FixedSteps, SplitFile
    from tf_transformer.engines.tflite.steps import Steps
except ImportError:
    raise UserError("TFLite needs LiteRT: pip install ai-edge-litert") from None

logger = logging.getLogger(__name__)

_MOST_THREADS = 4


class TFLiteEngine(Engine):
    """A batch is dealt out to lanes, each a thread with its own copy of the graphs.

    A few sentences go to one copy instead, whose threads share each op. Callers take turns.
    """

    def __init__(self, directory: Path, options: EngineConfig) -> None:
        path, is_own = directory / layout.TFLITE, layout.has_own_tflite(directory)
        self.adopt(layout.read_description(directory, "tflite", path.name if is_own else None))
        content = path.read_bytes()
        if is_own:
            _check_own(path, content)
        file = schema.Model.GetRootAs(content)
        if options.precision != "auto" and _holds_int8(file):
            options.refuse_unsupported("An int8 TFLite export")
        options.refuse_unsupported("A TFLite export", "float32")

        signatures = map(file.SignatureDefs, range(file.SignatureDefsLength()))
        names = [signature.SignatureKey().decode() for signature in signatures]
        counts = collections.Counter(name.rstrip("_0123456789") for name in names)
        # The kinds of signature that the file has for every length.
        self._kinds = {kind for kind, count in counts.items() if count >= counts["encode"]}
        if _computes_in_int8(file):  # Its steps do, and they are what an NPU would run.
            self._kinds.discard("search")
        self._has_fixed_shapes = "decode_step" not in names
        is_short = self._has_fixed_shapes or "look_up" in names
        is_short &= (directory / layout.SHORTLIST).exists()
        shortlist = Shortlist.load(directory / layout.SHORTLIST) if is_short else None
        self._new_steps: Callable[[int], Steps] = (
            functools.partial(FixedSteps, SplitFile(content), self.config, shortlist)
            if self._has_fixed_shapes
            else functools.partial(DynamicSteps, content, self.config, shortlist)
        )
        self._threads, self._turn = count_threads(_MOST_THREADS), threading.Lock()
        self._alone = self._new_steps(self._threads)

    @classmethod
    def load(cls, directory: Path, options: EngineConfig) -> Self:
        return cls(directory, options)

    def translate(
        self, sentences: Sequence[str], decoding: DecodingConfig
    ) -> list[list[Hypothesis]]:
        self._check(decoding)
        is_same = all(getattr(decoding, n) == getattr(self.decoding, n) for n in SEARCH_OPTIONS)
        is_built_in = "search" in self._kinds and is_same and decoding.n_best == 1
        search = self._search_in_the_file if is_built_in else self._search
        return self._deal_out(functools.partial(search, decoding), sentences)

    def score(self, sources: Sequence[str], targets: Sequence[str]) -> list[float]:
        return self._deal_out(self._score, list(zip(sources, targets, strict=True)))

    def attention(self, sources: Sequence[str], targets: Sequence[str]) -> np.ndarray | None:
        if "source_attention" not in self._kinds:
            return None
        found = self._deal_out(self._attention, list(zip(sources, targets, strict=True)))
        padded = np.zeros((len(found), *np.max([(0, 0), *map(np.shape, found)], 0)), np.float32)
        for place, one in zip(padded, found, strict=True):
            place[: one.shape[0], : one.shape[1]] = one
        return padded

    @functools.cached_property
    def _lanes(self) -> list[Steps]:
        """Each holds the weights once more, so none is made before a batch needs it."""
        return [self._new_steps(1) for _ in range(self._threads)]

    def _deal_out(self, work: Callable[[Steps, Any], list[Any]], items: Sequence[Any]) -> list[Any]:
        """Divides `items` into shares, and gives what `work` makes of them in the items' order."""
        fewest_in_a_lane = 2 if self._has_fixed_shapes else 4
        lanes = self._threads if len(items) >= self._threads * fewest_in_a_lane else 1
        count = len(items) if self._has_fixed_shapes else min(lanes, len(items))
        shares = [items[first::count] for first in range(count)]
        free: queue.SimpleQueue[Steps] = queue.SimpleQueue()

        def in_a_free_lane(share: Sequence[Any]) -> list[Any]:
            steps = free.get()
            try:
                return work(steps, share)
            finally:
                free.put(steps)

        with self._turn, _clearing_tracebacks():
            if lanes == 1:
                results = [work(self._alone, share) for share in shares]
            else:
                for steps in self._lanes:
                    free.put(steps)
                with ThreadPoolExecutor(lanes) as pool:
                    results = list(pool.map(in_a_free_lane, shares))
        return [results[index % count][index // count] for index in range(len(items))]

    def _search_in_the_file(
        self, decoding: DecodingConfig, steps: FixedSteps, sentences: Sequence[str]
    ) -> list[list[Hypothesis]]:
        ids, score, truncated = steps.search(self.padded_ids(sentences))
        return [[Hypothesis(self.vocabulary.decode(ids), score, truncated)]]

    def _search(
        self, decoding: DecodingConfig, steps: Steps, sentences: Sequence[str]
    ) -> list[list[Hypothesis]]:
        config, source_ids = self.config, self.padded_ids(sentences)
        caps = self.output_caps((source_ids != config.pad_id).sum(1) - 1, decoding)
        steps.begin(source_ids, scoring=False)
        # The cache is never reordered. This marks the entries that each hypothesis descends from.
        history, last_live = np.zeros((len(sentences), 1, 0), bool), np.arange(len(sentences))

        def step(live: np.ndarray, ids: np.ndarray, parents: np.ndarray) -> Any:
            nonlocal history, last_live
            _, n, length = ids.shape
            past = history[last_live.searchsorted(live)[:, None], parents]
            itself = np.eye(n, dtype=bool)[None].repeat(len(live), 0)
            history, last_live = np.concatenate([past, itself], 2), live
            next_piece = steps.candidates(live, ids[:, :, -1], length - 1, past)
            if decoding.no_repeat_ngram_size:
                numpy_search.block_repeats(next_piece, ids[:, :, 1:], decoding.no_repeat_ngram_size)
            return next_piece

        start, end = steps.pieces.searchsorted([config.start_id, config.end_id])
        results = numpy_search.beam_search(
            step,
            caps,
            start_id=start,
            end_id=end,
            beam_size=decoding.beam_size,
            alpha=decoding.length_penalty,
            n_best=decoding.n_best,
            style=decoding.beam_style,
        )
        decode = self.vocabulary.decode
        return [
            [
                Hypothesis(decode(steps.pieces[ids].tolist()), score, len(ids) >= cap)
                for ids, score in found
            ]
            for found, cap in zip(results, caps.tolist(), strict=True)
        ]

    def _score(self, steps: Steps, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """A step takes a run of each target's pieces, where a search has a beam's hypotheses."""
        sources, targets = zip(*pairs, strict=True)
        steps.begin(self.padded_ids(sources), scoring=True)
        target_ids, size = self.padded_ids(targets, target=True), steps.most_scored_at_once()
        ids = np.insert(target_ids, 0, self.config.start_id, axis=1)
        length, scores = target_ids.shape[1], []
        for start in range(0, length, size):
            run = np.arange(start, min(start + size, length))
            past = np.ones((len(pairs), len(run), start), bool)
            scores.append(steps.scores(ids[:, run], run, past, target_ids[:, run]))
        return (np.concatenate(scores, 1) * (target_ids != self.config.pad_id)).sum(1).tolist()

    def _attention(self, steps: Steps, pairs: Sequence[tuple[str, str]]) -> list[np.ndarray]:
        sources, targets = zip(*pairs, strict=True)
        return list(
            steps.attention(self.padded_ids(sources), self.padded_ids(targets, target=True))
        )

    def _check(self, decoding: DecodingConfig) -> None:
        refuse_sampling("A TFLite export", decoding)
        for name in ("beam_size", "extra_length", "no_repeat_ngram_size"):
            wanted, room = getattr(decoding, name), getattr(self.decoding, name)
            fits = wanted <= room or (room and name == "no_repeat_ngram_size")
            if self._has_fixed_shapes and not fits:
                raise UserError(
                    f"This export has fixed shapes, with room for {name}={room}. For {wanted}, "
                    f"export it again with --{name}={wanted}."
                )


def _check_own(path: Path, content: bytes) -> None:
    """A file that the user has put in place of the export's."""
    try:
        interpreter = Interpreter(
            model_content=content,
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )
    except (ValueError, RuntimeError) as error:
        raise UserError(
            f"{path} is damaged: LiteRT cannot read it ({error}). Copy it again."
        ) from None
    names = list(interpreter.get_signature_list())
    steps = {name.replace("encode", "step") for name in names if name.startswith("encode_")}
    if not (steps and steps <= set(names)) and sorted(names)[:2] != ["decode_step", "encode"]:
        raise UserError(
            f"{path} has the signatures {', '.join(names) or 'none'}. It needs encode and "
            "decode_step, or encode_S and step_S for each length S."
        )
    for runner in map(interpreter.get_signature_runner, names):
        for name, tensor in (runner.get_input_details() | runner.get_output_details()).items():
            if tensor["dtype"] not in (np.float32, np.int32, np.bool_):
                raise UserError(
                    f"In {path}, {name} is {tensor['dtype'].__name__}. Convert it again, and leave "
                    "inference_input_type and inference_output_type at float32."
                )
    logger.warning(f"{path} is not the file that was exported, so it is taken for your own.")


def _computes_in_int8(file: Any) -> bool:
    codes = map(file.OperatorCodes, range(file.OperatorCodesLength()))
    return any(code.BuiltinCode() == schema.BuiltinOperator.QUANTIZE for code in codes)


def _holds_int8(file: Any) -> bool:
    graph = file.Subgraphs(0)
    types = (graph.Tensors(index).Type() for index in range(graph.TensorsLength()))
    return schema.TensorType.INT8 in types


@contextlib.contextmanager
def _clearing_tracebacks() -> Iterator[None]:
    """A notebook keeps Ctrl-C's traceback, and a view of a tensor in it would block all use."""
    try:
        yield
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)
        raise
