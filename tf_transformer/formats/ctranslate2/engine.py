"""Translating with a CTranslate2 export. No TensorFlow is needed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np

from tf_transformer import runtime
from tf_transformer.config import DecodingConfig
from tf_transformer.errors import UserError
from tf_transformer.formats import layout
from tf_transformer.formats.engine import Engine, EngineConfig, Hypothesis
from tf_transformer.formats.numpy_search import length_penalty
from tf_transformer.model_directory import Description

try:
    import ctranslate2
except ImportError:
    raise UserError("This format needs CTranslate2: pip install ctranslate2") from None

Pieces = list[str]


def most_extra_length(description: Description) -> int:
    """How far an export's table of positions reaches beyond the longest source."""
    return max(description.config.max_length, description.decoding.extra_length)


class CTranslate2Engine(Engine):
    """Greedy search gives the model's output. Beam search is CTranslate2's, with our ranking."""

    def __init__(self, directory: Path) -> None:
        self.adopt(layout.read_description(directory, "ctranslate2"))
        self._most_extra_length = most_extra_length(self.description)
        self._has_map = (directory / layout.VOCABULARY_MAP).is_file()
        pieces = self.vocabulary.pieces(range(len(self.vocabulary)))
        self._ids = {piece: id for id, piece in enumerate(pieces)}
        never = {self.config.pad_id, self.config.start_id} - {self.config.end_id}
        self._never = [[pieces[id]] for id in sorted(never)]
        with runtime.quiet_native_log():  # It remarks that a CPU runs float16 weights in float32.
            self._translator = ctranslate2.Translator(str(directory))

    @classmethod
    def load(cls, directory: Path, options: EngineConfig) -> Self:
        options.refuse_unsupported("A CTranslate2 export")
        return cls(directory)

    def translate(
        self, sentences: Sequence[str], decoding: DecodingConfig
    ) -> list[list[Hypothesis]]:
        self._check(decoding)
        if not sentences:
            return []
        sources = self._pieces(sentences)
        caps = self.output_caps(np.array(list(map(len, sources))), decoding).tolist()
        found = self._search(sources, max(caps), decoding)
        # CTranslate2 has one cap for a batch. The few sentences that overran their own go again.
        for index, cap in enumerate(caps):
            if max(map(len, found[index])) >= cap and cap < max(caps):
                [found[index]] = self._search([sources[index]], cap, decoding)

        # Its scores lack the end of a capped output, and spread a banned piece's share over others.
        pairs = [(index, pieces) for index, outputs in enumerate(found) for pieces in outputs]
        scores = self._score([sources[index] for index, _ in pairs], [pair[1] for pair in pairs])
        results: list[list[Hypothesis]] = [[] for _ in sources]
        for (index, pieces), score in zip(pairs, scores, strict=True):
            text = self.vocabulary.decode(self._ids[piece] for piece in pieces)
            score /= float(
                length_penalty(len(pieces) + 1, decoding.length_penalty, decoding.beam_style)
            )
            results[index].append(Hypothesis(text, score, len(pieces) >= caps[index]))
        return [sorted(result, key=lambda one: -one.score) for result in results]

    def score(self, sources: Sequence[str], targets: Sequence[str]) -> list[float]:
        return self._score(self._pieces(sources), self._pieces(targets, target=True))

    def _search(
        self, sources: list[Pieces], cap: int, decoding: DecodingConfig
    ) -> list[list[Pieces]]:
        """Its length penalty is not the paper's, so it uses none, and its beam is ranked here."""
        results = self._translator.translate_batch(
            sources,
            beam_size=decoding.beam_size,
            num_hypotheses=decoding.beam_size,
            length_penalty=0,
            no_repeat_ngram_size=decoding.no_repeat_ngram_size,
            suppress_sequences=self._never,
            max_input_length=0,
            min_decoding_length=1,
            max_decoding_length=cap,
            return_scores=True,
            use_vmap=self._has_map,
        )
        ranked = []
        for result in results:
            beam = zip(result.hypotheses, result.scores, strict=True)
            rule = decoding.length_penalty, decoding.beam_style
            order = sorted(beam, key=lambda one: -one[1] / length_penalty(len(one[0]) + 1, *rule))
            ranked.append([pieces for pieces, _ in order[: decoding.n_best]])
        return ranked

    def _score(self, sources: list[Pieces], targets: list[Pieces]) -> list[float]:
        results = self._translator.score_batch(sources, targets, max_input_length=0)
        return [sum(result.log_probs) for result in results]

    def _pieces(self, sentences: Sequence[str], target: bool = False) -> list[Pieces]:
        vocabulary = self.vocabulary
        return [vocabulary.pieces(vocabulary.encode(text, target=target)) for text in sentences]

    def _check(self, decoding: DecodingConfig) -> None:
        if decoding.samples:
            raise UserError(
                "The CTranslate2 engine cannot sample; leave top_k and top_p out, or use the model "
                "directory."
            )
        if decoding.extra_length > self._most_extra_length and not self.config.longest_output:
            raise UserError(
                f"This CTranslate2 export holds positions for an extra_length of at most "
                f"{self._most_extra_length}. Export it again with "
                f"--extra_length={decoding.extra_length}."
            )
