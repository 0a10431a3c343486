"""What protection gains and costs, beside the bare model.

    python benchmarks/protection.py ntrex
    python benchmarks/protection.py MODEL [TEST ...] [--data=DATA] [--validation] [--most=N]

`TF_TRANSFORMER_DATA` holds `ntrex/`, `tatoeba/`, `wmt14-sample/` and `alignment/`.
MODEL is English to German. `--most` takes an evenly spread sample of so many sentences.

ntrex     how often we change a professional translation that is given as the model's answer
everyday  BLEU on Tatoeba, or on --data, as it is and as users also send it
news      BLEU on newstest2014, and how many of its sentences with digits keep them or warn
speed     CPU time for newstest2014
omissions how many dropped sentences are restored or warned of, on newstest2014 or on --data
tags      how many tags enclose the right words of a professional translation
tagged_speed   CPU time for the same sources with their tags and without, one at a time
messages  what asking again does to the short interface strings of --data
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
from sacrebleu import sentence_chrf

from tf_transformer import Corpus, TransformerConfig, Translator, Vocabulary
from tf_transformer.engines.engine import Engine, Hypothesis, Languages
from tf_transformer.evaluation.scores import score
from tf_transformer.text.lines import read_lines

ROOT = Path(os.environ.get("TF_TRANSFORMER_DATA", "."))
NTREX_LANGUAGES = ("ar", "de", "fr", "hi", "ja", "ru", "th", "zh")
UNITS = "null ein|erst zwei|beid drei|dritt vier fünf sech sieb acht neun zehn elf zwölf"
TENS = "zehn zwanzig dreißig vierzig fünfzig sechzig siebzig achtzig neunzig"


class Professional(Engine):
    """Gives `answer`, whatever it is asked."""

    answer = ""

    def __init__(self, vocabulary, languages):
        self.vocabulary, self.languages = vocabulary, Languages(*languages)
        self.config = TransformerConfig.tiny(vocab_size=len(vocabulary), max_length=1024)

    def translate(self, sentences, decoding):
        return [[Hypothesis(self.answer, -1.0, False)] for _ in sentences]

    def score(self, sources, targets):
        return [-1.0] * len(sources)


class Overruled(Engine):
    """A real engine, but for the sources for which `answer` gives a text."""

    def __init__(self, engine, answer):
        self.adopt(engine.description)
        self.engine, self.answer = engine, answer

    def translate(self, sentences, decoding):
        own = [one for one in sentences if not self.answer(one)]
        found = iter(self.engine.translate(own, decoding) if own else ())
        given = map(self.answer, sentences)
        return [[Hypothesis(text, -1.0, False)] if text else next(found) for text in given]

    def score(self, sources, targets):
        return self.engine.score(sources, targets)

    def attention(self, sources, targets):
        return self.engine.attention(sources, targets)


def without_tags(text):
    return re.sub(r"</?\w+>", "", text)


def answered(vocabulary, languages, sources, answers):
    """What `Translator` makes of each of the answers."""
    translator = Translator.from_engine(Professional(vocabulary, languages))
    for source, translator.engine.answer in zip(sources, answers, strict=True):
        yield translator.hypotheses([source], split_sentences=False)[0][0]


def read_ntrex(language):
    return list(read_lines(ROOT / "ntrex" / f"news.{language}.gz"))


def ntrex():
    print_header("Direction", "Changed", "Changed silently", "Warned")
    for language in NTREX_LANGUAGES:
        texts = {"en": read_ntrex("en"), language: read_ntrex(language)}
        vocabulary = Vocabulary.train(zip(*texts.values(), strict=True), size=6000)
        for direction in (("en", language), (language, "en")):
            sources, answers = map(texts.get, direction)
            found = answered(vocabulary, direction, sources, answers)
            rows = [(a.text != b, bool(a.warnings)) for a, b in zip(found, answers, strict=True)]
            changed, warned = map(sum, zip(*rows, strict=True))
            counts = changed, rows.count((True, False)), warned
            print_row(" to ".join(direction), *(f"{count / len(rows):.2%}" for count in counts))


def both_ways(translator, sources):
    """The best hypotheses, bare and protected."""
    return [
        [best for [best] in translator.hypotheses(sources, split_sentences=False, protect=protect)]
        for protect in (False, True)
    ]


def bleu(found, references, **options):
    return f"{score([one.text for one in found], [list(references)], **options).bleu:.2f}"


def in_german(value):
    """A pattern for how the word for a number begins, up to 99 and for whole hundreds."""
    unit = rf"({UNITS.split()[value if value < 13 else value % 10]})(s|en)?"
    if value < 13:
        return unit
    if value < 100:
        return f"{unit}(und)?" * bool(value % 10) + TENS.split()[value // 10 - 1]
    return f"({in_german(value // 100)})?hundert" if value % 100 == 0 and value < 1000 else "(?!)"


def keeps_numbers(source, translation):
    """By a rule of its own: each run of digits is there, or is a German word or a 24-hour time."""

    def runs(text):
        text = re.sub(r"(?<=\d)[.,](?=\d{3}\b)|[.:]00\b", "", text)
        return collections.Counter(map(int, re.findall(r"\d+", text)))

    written = runs(translation) | runs(re.sub(r"(?<=\d)\s(?=\d{3}\b)", "", translation))
    return all(
        re.search(rf"(?i)\b{in_german(value)}", translation)
        or (value + 12 in written and re.search(r"(?i)\d ?p\.?m\b", source))
        for value in runs(source) - written
    )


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
    markup(translator, pairs)


def markup(translator, pairs):
    """Puts a placeholder in the place of a word that both sides have once, and tags around it."""
    chance, cases = random.Random(0), []
    for pair in pairs:
        ours, theirs = (re.findall(r"\w+", side.lower()) for side in pair)
        if shared := [w for w in ours if len(w) > 3 and ours.count(w) == theirs.count(w) == 1]:
            cases.append((pair, rf"(?i)\b({chance.choice(shared)})\b"))
    for name, forms in (("placeholders", ["%s", "{0}", "{name}"]), ("tags", [r"<b>\1</b>"])):
        drawn = [(pair, word, chance.choice(forms)) for pair, word in cases]
        sources, references = ([re.sub(w, new, pair[n]) for pair, w, new in drawn] for n in (0, 1))
        ways = both_ways(translator, sources)
        spans = [re.findall(r"%s|\{\w+\}|</?b>", source) for source in sources]
        kept = (
            sum(all(one.text.count(s) == 1 for s in its) for one, its in zip(w, spans, strict=True))
            for w in ways
        )
        print_row(f"{name} kept, of {len(cases)}", *kept)
        print_row(f"BLEU with {name}", *(bleu(found, references) for found in ways))


def news(translator, pairs):
    sources, references = zip(*pairs, strict=True)
    ways = both_ways(translator, sources)
    print_row("news, BLEU", *(bleu(found, references) for found in ways))
    print_row("lines with a warning", *(sum(bool(one.warnings) for one in way) for way in ways))
    places = [place for place, source in enumerate(sources) if re.search(r"\d", source)]
    sources, references, *ways = (
        [side[n] for n in places] for side in (sources, references, *ways)
    )
    rows = [
        [(keeps_numbers(s, t.text), bool(t.warnings)) for s, t in zip(sources, w, strict=True)]
        for w in ways
    ]
    print_row("news with digits, BLEU", *(bleu(found, references) for found in ways))
    print_row(f"every number kept, of {len(sources)}", *(sum(k for k, _ in row) for row in rows))
    print_row("kept, or warned", *(sum(map(any, row)) for row in rows))
    print_row("warned", *(sum(warned for _, warned in row) for row in rows))


def speed(translator, pairs):
    """In turns, since a machine's speed drifts. What is loaded once is counted apart."""
    sources, seconds = [source for source, _ in pairs], [0.0, 0.0]
    translator.translate(sources[:1], protect=False)
    start = time.process_time()
    translator.translate(["It costs $5 to see the <b>old</b> castle."])
    print_row("CPU seconds for a first sentence", "", f"{time.process_time() - start:.1f}")
    for first in range(0, len(sources), 100):
        for protect in (False, True):
            start = time.process_time()
            translator.translate(sources[first : first + 100], protect=protect)
            seconds[protect] += time.process_time() - start
    print_row(f"CPU seconds for {len(sources)} sentences", *(f"{one:.1f}" for one in seconds))


def omissions(translator, pairs):
    """Two sentences are sent as one, and the answer is the model's translation of just one."""
    sources = [source for source, _ in pairs if re.fullmatch(r"[^.!?]*[.!?]", source)]
    found = [best for [best] in translator.hypotheses(sources, split_sentences=False)]
    warned = sum("leave out" in "".join(one.warnings) for one in found)
    print_row(f"ordinary sentences with a warning of it, of {len(sources)}", "", warned)
    for name in ("with its stop", "without its stop"):
        lines, answers, dropped = [], {}, []
        for n in range(len(sources) - 1):
            first = sources[n] if name == "with its stop" else sources[n][:-1]
            lines.append(f"{first} {sources[n + 1]}")
            answers[lines[-1]] = found[n + n % 2].text
            dropped.append(found[n + 1 - n % 2].text)
        forgetful = Translator.from_engine(Overruled(translator.engine, answers.get))
        results = [best for [best] in forgetful.hypotheses(lines, split_sentences=False)]
        is_restored = [
            len(one.text) > len(answers[line]) + len(lost) / 2
            for one, line, lost in zip(results, lines, dropped, strict=True)
        ]
        is_noticed = [a or bool(b.warnings) for a, b in zip(is_restored, results, strict=True)]
        print_row(f"the first {name}: restored, of {len(lines)}", 0, sum(is_restored))
        print_row("restored or warned", 0, sum(is_noticed))


def tags(translator, pairs):
    """The model is taken to have written the professional translation, without its tags."""

    def enclosed(text):
        found = re.findall(r"(?=<(\w+)>(.*?)</\1>)", text)
        return collections.Counter((name, *re.findall(r"\w+", words)) for name, words in found)

    def words(text):
        return set(re.findall(r"\w+", without_tags(text)))

    def answer(asked):
        """It may be asked with stand-ins."""
        own = words(asked)
        return without_tags(min(known, key=lambda pair: len(pair[0] ^ own))[1])

    known = [(words(source), reference) for source, reference in pairs]
    overruled = Translator.from_engine(Overruled(translator.engine, answer))
    texts = overruled.translate([source for source, _ in pairs], split_sentences=False)
    both = zip(texts, pairs, strict=True)
    right = sum((enclosed(text) & enclosed(reference)).total() for text, (_, reference) in both)
    total = sum(enclosed(reference).total() for _, reference in pairs)
    print_row(f"tags around exactly the right words, of {total}", "", right)


def tagged_speed(translator, pairs):
    seconds = [0.0, 0.0]
    for source, _ in pairs:
        for side, line in enumerate((without_tags(source), source)):
            start = time.process_time()
            translator.translate([line])
            seconds[side] += time.process_time() - start
    print_row("CPU seconds without tags, and with them", *(f"{one:.1f}" for one in seconds))


def messages(translator, pairs):
    """A line counts as better or worse if its chrF moves by ten points from the bare model's."""
    sources, references = zip(*pairs, strict=True)
    ways = both_ways(translator, sources)
    texts = ([one.text for one in way] for way in ways)
    print_row("messages, chrF", *(f"{score(its, [list(references)]).chrf:.2f}" for its in texts))
    gains = [
        (sentence_chrf(new.text, [right]).score - sentence_chrf(old.text, [right]).score, new)
        for old, new, right in zip(*ways, references, strict=True)
    ]
    print_row(f"better, of {len(pairs)}", "", sum(gain > 10 for gain, _ in gains))
    print_row("worse", "", sum(gain < -10 for gain, _ in gains))
    print_row("worse, with no warning", "", sum(g < -10 and not new.warnings for g, new in gains))
    print_row("warned", *(sum(bool(one.warnings) for one in way) for way in ways))


def main():
    tests = [everyday, news, speed, omissions, tags, tagged_speed, messages]
    tests = {test.__name__: test for test in tests}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("model")
    parser.add_argument("tests", nargs="*")
    parser.add_argument("--data")
    parser.add_argument("--validation", action="store_true", help="Tatoeba's, and newstest2013")
    parser.add_argument("--most", type=int, default=10**9)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    if arguments.model == "ntrex":
        ntrex()
        return
    tatoeba = ROOT / "tatoeba" / ("dev.tsv" if arguments.validation else "test.tsv")
    stem = ROOT / "wmt14-sample" / f"newstest{2013 if arguments.validation else 2014}"
    translator = Translator.load(arguments.model, "de")
    print_header(arguments.model, "`--noprotect`", "Protected")
    tagged = ROOT / "alignment" / "tagged.en-de.tsv"
    for name in arguments.tests or tests.keys() - {"messages"}:
        if name.startswith("tag"):
            lines = tagged.read_text("utf-8").splitlines()  # Some are paragraphs or lists.
            pairs = [line.split("\t") for line in lines if len(line) < 500 and "<li>" not in line]
        else:
            usual = tatoeba if name == "everyday" else f"{stem}.en,{stem}.de"
            pairs = list(Corpus.load(arguments.data or usual))
        tests[name](translator, pairs[:: max(1, len(pairs) // arguments.most)][: arguments.most])


if __name__ == "__main__":
    main()
