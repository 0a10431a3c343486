"""The settings of the search."""

import dataclasses

from tf_transformer.errors import UserError
from tf_transformer.settings import Settings, setting

# The fields of `DecodingConfig` that an export stores, and that a SavedModel has built in.
SEARCH_OPTIONS = (
    "beam_size",
    "length_penalty",
    "beam_style",
    "extra_length",
    "no_repeat_ngram_size",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecodingConfig(Settings):
    """How a translation is searched for. The defaults are the paper's."""

    beam_size: int = setting(
        4,
        "The number of hypotheses that the search keeps. 1 is greedy search.",
        minimum=1,
        maximum=1000,
        heading="The search",
    )
    length_penalty: float = setting(
        0.6,
        "The exponent in the length penalty, ((5 + length) / 6) ** exponent. A higher one favours "
        "longer translations.",
        minimum=0,
        maximum=10,
    )
    beam_style: str = setting(
        "paper",
        "paper is the paper's beam search. marian is that of transformers for OPUS-MT models: its "
        "length penalty is length ** exponent, and it goes on while a longer hypothesis may still "
        "win.",
        choices=("paper", "marian"),
    )
    extra_length: int = setting(
        50,
        "A translation may have this many tokens more than its source.",
        minimum=0,
        maximum=10_000,
    )
    n_best: int = setting(
        1,
        "The number of translations to give for each sentence, best first.",
        minimum=1,
        maximum=10_000,
    )
    no_repeat_ngram_size: int = setting(
        0,
        "Forbid a translation to repeat a sequence of this many tokens. 0 allows repeats.",
        minimum=0,
        maximum=1000,
    )
    top_k: int | None = setting(
        None,
        "Sample each token from the k most likely ones, instead of searching.",
        minimum=1,
        heading="Sampling",
    )
    top_p: float | None = setting(
        None,
        "Sample each token from the most likely ones whose probabilities add up to this.",
        above=0,
        maximum=1,
    )
    temperature: float = setting(
        1.0, "When sampling, divide the logits by this. Higher is more random.", above=0
    )
    seed: int | None = setting(
        None, "The seed for sampling, which makes it repeatable.", minimum=0, below=2**31
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.samples and self.n_best > self.beam_size:
            raise UserError(
                f"n_best ({self.n_best}) cannot exceed beam_size ({self.beam_size}); "
                "raise beam_size."
            )
        if not self.samples and self.temperature != 1:
            raise UserError("temperature applies to sampling only; give top_k or top_p too.")

    @property
    def samples(self) -> bool:
        """Whether translations are drawn at random instead of searched for."""
        return self.top_k is not None or self.top_p is not None
