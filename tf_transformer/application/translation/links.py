"""The word links of a whole line, from those of its sentences."""

from collections.abc import Callable, Iterator, Sequence

from tf_transformer.engines.alignment import Alignment
from tf_transformer.text.lines import clean
from tf_transformer.text.scripts import without_invisible

Pair = tuple[str, str]


def of_line(
    line: Pair,
    sentences: Sequence[Pair],
    tag: str,
    align: Callable[[Sequence[Pair]], Sequence[Alignment | None]],
) -> list[tuple[int, int]]:
    """(source word, target word), as `str.split` counts them in the line and its translation."""
    numbers = (_numbers(line[side], [pair[side] for pair in sentences]) for side in (0, 1))
    links: set[tuple[int, int]] = set()
    aligned = align([(f"{tag} {source}".strip(), target) for source, target in sentences])
    for (source, target), found, ours, theirs in zip(sentences, aligned, *numbers, strict=True):
        if source.split() == target.split():
            links.update(zip(ours, theirs, strict=False))
        elif found and ours and theirs:
            links.update((ours[max(0, i - bool(tag))], theirs[j]) for i, j in found.links())
    return sorted(links)


def _numbers(line: str, sentences: Sequence[str]) -> Iterator[list[int]]:
    """For each word of each sentence, the word of the line that it begins in.

    Letters are counted, since cleaning and splitting may have joined, parted or dropped words.
    """
    words = [*map(_letters, line.split())]
    owners = [number for number, word in enumerate(words) for _ in word]
    whole, done = "".join(words), 0
    for sentence in sentences:
        own, numbers = [*map(_letters, sentence.split())], []
        if (start := whole.find("".join(own), done)) >= 0 and owners:
            for word in own:
                numbers.append(owners[min(start, len(owners) - 1)])
                done = start = start + len(word)
        yield numbers


def _letters(word: str) -> str:
    return "".join(clean(without_invisible(word)).split())
