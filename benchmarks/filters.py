"""What --drop_wrong_language and --filter_model catch of planted noise, and what else they drop.

    python benchmarks/filters.py --model=google-t5/t5-small --data=europarl.en,europarl.de

The pairs come from the end of each English-German --data, after the default cleaning. Of every
twenty, one gets each kind of noise. French needs --french_by, a model that writes it.
"""

import argparse
import random

from reporting import print_header, print_row

from tf_transformer import Translator
from tf_transformer.corpus import CleaningConfig, Corpus, prepare
from tf_transformer.evaluation.model_filter import FilterConfig, ModelFilter

KINDS = ("next line's target", "random target", "sides swapped", "French target")
UNTOUCHED = "untouched"


def plant(pairs: list[tuple[str, str]], french_by: str | None) -> list[tuple[str, tuple[str, str]]]:
    """Each pair but the last, which only lends its target, with the kind of its noise."""
    draw = random.Random(0)
    kinds = [*KINDS[: None if french_by else -1]]
    kinds = ((kinds + [UNTOUCHED] * (20 - len(kinds))) * len(pairs))[: len(pairs) - 1]
    draw.shuffle(kinds)
    english = [source for (source, _), kind in zip(pairs, kinds, strict=False) if kind == KINDS[3]]
    french = iter(english and Translator.load(french_by, "fr").translate(english, beam_size=1))
    planted = []
    for place, kind in enumerate(kinds):
        source, target = pairs[place]
        if kind == KINDS[0]:
            target = pairs[place + 1][1]
        elif kind == KINDS[1]:
            target = draw.choice(pairs[:place] + pairs[place + 1 :])[1]
        elif kind == KINDS[2]:
            source, target = target, source
        elif kind == KINDS[3]:
            target = next(french)
        planted.append((kind, (source, target)))
    return planted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", action="append", required=True)
    parser.add_argument("--model", action="append", required=True)
    parser.add_argument("--french_by")
    parser.add_argument("--pairs", type=int, default=600, help="Of each --data.")
    options = parser.parse_args()
    planted = []
    for data in options.data:
        pairs = list(prepare(Corpus.load(data)).train)[-options.pairs - 1 :]
        name = f"{UNTOUCHED}: {data.rpartition('/')[2]}"
        planted += [
            (name if kind == UNTOUCHED else kind, pair)
            for kind, pair in plant(pairs, options.french_by)
        ]
    kinds = sorted({kind for kind, _ in planted})
    corpus = Corpus.from_pairs(pair for _, pair in planted)
    print_header("Dropped by", *kinds)
    print_row("pairs", *(sum(kind == one for one, _ in planted) for kind in kinds))
    runs = [("the default cleaning", False, None), ("--drop_wrong_language", True, None)]
    for name, by_language, model in runs + [(f"both, {one}", True, one) for one in options.model]:
        judge = model and ModelFilter(
            Translator.load(model, "de").engine, FilterConfig().filter_strength
        )
        cleaning = CleaningConfig(drop_wrong_language=by_language)
        kept = set(prepare(corpus, cleaning, judge=judge).train)
        gone = [[pair not in kept for one, pair in planted if one == kind] for kind in kinds]
        print_row(name, *(f"{sum(each) / len(each):.1%}" for each in gone))


if __name__ == "__main__":
    main()
