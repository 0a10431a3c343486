"""Outputs that say too much or too little, and other ways to ask for them."""

import re

from tf_transformer.text.spans import is_unspaced
from tf_transformer.translation.asking import Asking, Output, Scores, Searches, joined

_STOPS = ".!?。！？"
_ONE_WORD = re.compile(r"([^\W\d_]{2,})([.!?:]?)")
_WORD = re.compile(r"[^\W\d_]+(?:[-'’][^\W\d_]+)*")
_JOINT = re.compile(r"(?<=\w\w)(?:[.!?…;:]+[\"”’)]?| [-–—])\s(?=\W?\w\w)")
_LOOP = re.compile(r"(?=.{0,3}[^\W\d_])(.{3,40}?)\1\1")
# Bytes of output for each character of the source, since that is much alike in all scripts.
_SHORT, _FAR_TOO_SHORT = 0.6, 0.4
_FEWEST_CHARACTERS = 24  # Below this, any length can be right.


def ask(source: str) -> Asking[list[Output]]:
    """The model's translations, or better ones if the best shows that it misread the source."""
    [found] = yield Searches([source])
    best = found[0].text
    adds_a_stop = best[-1:] in tuple(_STOPS) and (source[-1:].isalnum() or source[-1:] == ":")
    if (word := _ONE_WORD.fullmatch(source)) and not is_unspaced(source[0]):
        said = _WORD.findall(best.lower())
        if len(set(said)) < len(said) or (adds_a_stop and (len(said) > 1 or word[2] == ":")):
            return (yield from _one_word(word[1], word[2], found))
    if adds_a_stop:  # It knows only whole sentences, and makes up an end for one that has none.
        words, colon = source.removesuffix(":"), ":" * source.endswith(":")
        stop = "。" if is_unspaced(source[-1]) else "?" if best[-1] == "?" else "."
        [whole] = yield Searches([words + stop])
        return [
            one._replace(text=one.text.rstrip(_STOPS).rstrip() + colon)
            for one in (whole if whole[0].text else found)
        ]
    if _is_shorter(source, best, _SHORT) and (joints := list(_JOINT.finditer(source))):
        return (yield from _in_parts(source, [joint.end() for joint in joints], found))
    return found


def is_far_too_short(source: str, output: str) -> bool:
    return _is_shorter(source, output, _FAR_TOO_SHORT)


def loops(source: str, output: str) -> bool:
    """Whether the output has something three times in a row, and the source has nothing so."""
    words = output.split()
    if len(output) < 1.3 * len(source) and len(words) - len(set(words)) < 2:  # This is quicker.
        return False
    return bool(_LOOP.search(f"{output} ")) and not _LOOP.search(
        f"{source.lower()} ".replace(",", "")
    )


def _is_shorter(source: str, output: str, share: float) -> bool:
    return len(source) >= _FEWEST_CHARACTERS and len(output.encode()) < share * len(source)


def _one_word(word: str, stop: str, found: list[Output]) -> Asking[list[Output]]:
    """Of all that the model writes for the word, the one word that depends on it most."""
    small = word if word.isupper() else word.lower()
    sources = list(dict.fromkeys([f"{small}.", f"{word}.", f"{word}!", small]))
    others = yield Searches(sources)
    outputs = [found[0], *(one[0] for one in others)]
    origins = {one: output for output in outputs[::-1] for one in _WORD.findall(output.text)}
    scores = yield Scores([(one, f"{o}.") for o in origins for one in (sources[0], "It.")])
    if not origins or None in scores:
        return found
    rows = zip(origins, scores[::2], scores[1::2], strict=True)
    worth = {one: given_the_word - anyway / 2 for one, given_the_word, anyway in rows}
    best = max(worth, key=worth.__getitem__)
    text = best[0].upper() + best[1:] if word[0].isupper() else best
    return [origins[best]._replace(text=text + stop, truncated=False)]


def _in_parts(source: str, joints: list[int], found: list[Output]) -> Asking[list[Output]]:
    """A model that has only seen single sentences stops after the first of two."""
    ends = zip([0, *joints], [*joints, len(source)], strict=True)
    parts = yield Searches([source[start:end].strip() for start, end in ends])
    whole = joined([part[0] for part in parts])
    return [whole] if len(whole.text) >= 1.3 * len(found[0].text) else found
