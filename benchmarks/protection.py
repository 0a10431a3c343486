"""What protecting text gains and costs, beside the bare model.

    python benchmarks/protection.py MODEL [everyday | news | speed ...] [--data=DATA] [--validation]

The model translates English to German. `TF_TRANSFORMER_DATA` holds `tatoeba/` and `wmt14-sample/`.

everyday  BLEU on Tatoeba, or on --data, as it is and as users also send it
news      BLEU on newstest2014's sentences with digits, and how many keep every number or warn
speed     CPU time for sentences with nothing to protect, in turns
"""

import argparse
import collections
import logging
import os
import random
import re
import time
from pathlib import Path

from reporting import print_header, print_row

from tf_transformer import Corpus, Translator
from tf_transformer.evaluation.scores import score

SMALL_NUMBERS = "null ein|erst zwei drei|dritt vier fünf sechs sieb acht neun zehn elf zwölf"
TURNS = 7


def both_ways(translator, sources):
    """The best hypotheses, bare and protected."""
    return [
        [best for [best] in translator.hypotheses(sources, split_sentences=False, protect=protect)]
        for protect in (False, True)
    ]


def bleu(found, references, **options):
    return f"{score([one.text for one in found], [list(references)], **options).bleu:.2f}"


def keeps_numbers(source, translation):
    """By a rule of its own: all digits are there, in their runs, whatever separates thousands."""

    def runs(text):
        return collections.Counter(re.findall(r"\d+", re.sub(r"(?<=\d)[.,](?=\d{3}\b)", "", text)))

    spaceless = re.sub(r"(?<=\d)\s(?=\d{3}\b)", "", translation)
    lost = runs(source) - (runs(translation) | runs(spaceless))
    words = dict(enumerate(SMALL_NUMBERS.split()))
    return all(re.search(rf"(?i)\b({words.get(int(run), '(?!)')})", translation) for run in lost)


def everyday(translator, pairs):
    sources, references = zip(*pairs, strict=True)

    def stopless(texts):
        return [text.removesuffix(".") for text in texts]

    hyphenated = [re.sub(r"(\w\w)(\w\w)", "\\1\xad\\2", source) for source in sources]
    for name, texts, wanted, lowercase in [
        ("BLEU", sources, references, False),
        ("BLEU without case", sources, references, True),
        ("the same, in capitals", list(map(str.upper, sources)), references, True),
        ("BLEU with soft hyphens", hyphenated, references, False),
        ("BLEU without final stops", stopless(sources), stopless(references), False),
    ]:
        ways = both_ways(translator, texts)
        print_row(name, *(bleu(found, wanted, lowercase=lowercase) for found in ways))

    chance = random.Random(0)
    for name, pattern, draw in [
        ("other numbers", r"(?i)\b(two|three|four)\b", lambda: str(chance.randrange(13, 1000))),
        ("placeholders", r"\b(Tom|ball|park)\b", lambda: chance.choice(["%s", "{0}", "{name}"])),
    ]:
        cases = [(source, draw()) for source in sources if re.search(pattern, source)]
        texts = [re.sub(pattern, new, source, count=1) for source, new in cases]
        kept = [
            sum(
                len(re.findall(rf"(?<!\d){re.escape(new)}(?!\d)", one.text)) == 1
                for one, (_, new) in zip(found, cases, strict=True)
            )
            for found in both_ways(translator, texts)
        ]
        print_row(f"{name} kept, of {len(cases)}", *kept)


def news(translator, pairs):
    sources, references = zip(*(pair for pair in pairs if re.search(r"\d", pair[0])), strict=True)
    ways = both_ways(translator, sources)
    rows = [
        [
            (keeps_numbers(s, one.text), bool(one.warnings))
            for s, one in zip(sources, w, strict=True)
        ]
        for w in ways
    ]
    print_row("news with digits, BLEU", *(bleu(found, references) for found in ways))
    print_row(f"every number kept, of {len(sources)}", *(sum(k for k, _ in row) for row in rows))
    print_row("kept, or warned", *(sum(map(any, row)) for row in rows))
    print_row("warned", *(sum(warned for _, warned in row) for row in rows))


def speed(translator, pairs):
    sources = [source for source, _ in pairs if re.fullmatch(r"[A-Z][A-Za-z ,']+[.?!]", source)]
    seconds, outside = {False: [], True: []}, {False: [], True: []}
    search, searches = translator.engine.translate, []

    def timed(*arguments):
        start, found = time.process_time(), search(*arguments)
        searches.append(time.process_time() - start)
        return found

    translator.engine.translate = timed
    for turn in range(2 * TURNS):
        protect = turn % 4 in (1, 2)
        searches.clear()
        start = time.process_time()
        translator.translate(sources, protect=protect)
        seconds[protect].append(time.process_time() - start)
        outside[protect].append(seconds[protect][-1] - sum(searches))
    print_row(f"least CPU seconds for {len(sources)}", *(f"{min(s):.2f}" for s in seconds.values()))
    print_row("outside the engine", *(f"{min(s):.2f}" for s in outside.values()))


def main():
    tests = {"everyday": everyday, "news": news, "speed": speed}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("model")
    parser.add_argument("tests", nargs="*")
    parser.add_argument("--data")
    parser.add_argument("--validation", action="store_true", help="Tatoeba's, and newstest2013")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    root = Path(os.environ["TF_TRANSFORMER_DATA"])
    tatoeba = root / "tatoeba" / ("dev.tsv" if arguments.validation else "test.tsv")
    stem = root / "wmt14-sample" / f"newstest{2013 if arguments.validation else 2014}"
    translator = Translator.load(arguments.model, "de")
    print_header(arguments.model, "`--noprotect`", "Protected")
    for name in arguments.tests or tests:
        data = f"{stem}.en,{stem}.de" if name == "news" else arguments.data or tatoeba
        tests[name](translator, list(Corpus.load(data)))


if __name__ == "__main__":
    main()
