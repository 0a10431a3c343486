"""The check that an export passes before it appears: it must behave as its model does."""

import logging
from pathlib import Path

import numpy as np

from tf_transformer import engines
from tf_transformer.engines.engine import Engine
from tf_transformer.errors import UserError
from tf_transformer.text.lines import clean

logger = logging.getLogger(__name__)

# Unequal lengths, so that masks matter, and characters that are spelled in bytes.
SENTENCES = (
    "A dog runs.",
    "Yes",
    "Where is the nearest station?",
    "The children are playing in the garden because the sun is shining.",
    "I have 3 books and she has 12.",
    "Ein Mann überquert die Straße.",
    "Two women sit on a bench and talk about the weather.",
    "Café 東京 🙂",
)

_TOLERANCE = 1e-3  # In log-probability per piece. Rounding alone gives about 1e-6.
_RUINOUS = 0.5  # What the model's own translations may lose, in the same unit.


def check(
    model: Engine, directory: Path, format: str, quantize: str | None, shortlisted: bool
) -> tuple[int, float]:
    """Opens the export as a user would. Returns the agreeing probes and the largest score error.

    Any export must run and give finite scores. A float32 one must give the model's, and any
    other must find the model's translations nearly as likely as the model does. A shortlist
    changes what a search finds and scores, but not the scores of given pairs.
    """
    sources = [_fitted(model, sentence) for sentence in SENTENCES]
    # CTranslate2's beam search is its own; only its greedy search is comparable.
    decoding = model.decoding.replace(beam_size=1) if format == "ctranslate2" else model.decoding
    targets = sources[1:] + sources[:1]
    expected_scores = np.array(model.score(sources, targets))
    if not np.isfinite(expected_scores).all():
        raise UserError("The model's scores are not finite, so it was not exported. It diverged.")
    expected = model.translate(sources, decoding)
    if quantize:
        targets = [_fitted(model, clean(best.text) or "?") for best, *_ in expected]
        expected_scores = np.array(model.score(sources, targets))
    try:
        export = engines.load(directory)
        scores, found = export.score(sources, targets), export.translate(sources, decoding)
        best = [(ours[0], theirs[0]) for ours, theirs in zip(expected, found, strict=True)]
    except Exception as error:
        raise _failure(format, f"it does not run ({type(error).__name__}: {error})") from error

    lengths = [len(model.vocabulary.encode(target, target=True)) + 1 for target in targets]
    errors = list(np.abs(scores - expected_scores) / lengths)
    agreeing = [(ours, theirs) for ours, theirs in best if clean(ours.text) == clean(theirs.text)]
    for ours, theirs in () if shortlisted else agreeing:
        errors.append(abs(ours.score - theirs.score) / max(1, abs(ours.score)))
    score_error = float(np.max(errors))
    if not np.isfinite(score_error):
        raise _failure(format, "its scores are not finite")
    if quantize is None and score_error > _TOLERANCE:
        raise _failure(format, f"its scores differ from the model's by {score_error:.2g} a piece")
    if quantize and (lost := np.sum(expected_scores - scores) / sum(lengths)) > _RUINOUS:
        raise UserError(
            f"With {quantize} this model is ruined, so nothing was written: its own translations "
            f"become {np.exp(lost):.2g} times less likely for each piece. Keep more bits."
        )
    # Rounding may tip a near tie, but not most of them.
    if quantize is None and not shortlisted and len(agreeing) < len(sources) / 2:
        raise _failure(format, f"only {len(agreeing)} of {len(sources)} translations are the same")
    if shortlisted and len(agreeing) < len(sources) / 2:
        logger.warning(
            "With this shortlist most probe translations change. Check that it comes from the "
            "model's training pairs, source first, and evaluate the export."
        )
    return len(agreeing), score_error


def _fitted(model: Engine, sentence: str) -> str:
    encode, limit = model.vocabulary.encode, model.config.max_length
    while max(len(encode(sentence)), len(encode(sentence, target=True))) >= limit:
        sentence = sentence[:-1].rstrip()
    return sentence


def _failure(format: str, reason: str) -> UserError:
    return UserError(
        f"The {format} export failed its check, so nothing was written: {reason}. "
        "Install the versions of TensorFlow and its runtime that tf_transformer requires."
    )
