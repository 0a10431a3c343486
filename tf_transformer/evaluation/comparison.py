"""Several systems on one test set: a table with significance, and each sentence's scores."""

import dataclasses
import json
from collections.abc import Iterator, Sequence

from tf_transformer.errors import UserError
from tf_transformer.evaluation.scores import Scorer, Scores
from tf_transformer.evaluation.texts import System, Texts

RESAMPLES = 1000
MOST_SENTENCES = 50_000  # sacreBLEU holds all resamples at once, at 48 kB a sentence.


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Each p-value is for a system's difference in BLEU from the first, which has none."""

    names: list[str]
    scores: list[Scores]
    p_values: list[float | None]

    def to_json(self) -> str:
        systems = [
            {"name": name, **scores.to_dict(), **({} if p is None else {"p_value": p})}
            for name, scores, p in zip(self.names, self.scores, self.p_values, strict=True)
        ]
        return json.dumps({"systems": systems})

    def summary(self) -> str:
        """A row for each system, and below them the signatures, which all rows share."""
        measures = self.scores[0].rows()
        table = [["system", *(name for name, _, _ in measures), "p"]]
        for name, scores, p in zip(self.names, self.scores, self.p_values, strict=True):
            values = [f"{value:.2f}" for _, value, _ in scores.rows()]
            table.append([name, *values, "" if p is None else f"{p:.3f}"])
        first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        lines = [
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
            for name, *cells in table
        ]
        notes = [f"{name}: {signature}" for name, _, signature in measures]
        notes.append(f"p: of the BLEU against the first row's; {RESAMPLES:,} paired resamples")
        return "\n".join([*lines, "", *notes])


def compare(systems: Sequence[System], scorer: Scorer) -> Comparison:
    """Scores each `(name, hypotheses)`, and tests it against the first by the paired bootstrap."""
    from sacrebleu.significance import PairedTest

    check_size(len(systems), len(systems[0][1]))
    scores = [scorer(hypotheses) for _, hypotheses in systems]
    bleu = scorer.measures["bleu"]
    prepared: list = [(name, list(map(bleu.prepare, hypotheses))) for name, hypotheses in systems]
    test = PairedTest(prepared, {"BLEU": bleu.metric}, None, test_type="bs", n_samples=RESAMPLES)
    results: list = test()[1]["BLEU"]
    # sacreBLEU counts the resamples that differ by *more* than the systems do. For equal systems
    # there are none, and it would call no difference a significant one.
    p_values = [
        1.0 if one.bleu == scores[0].bleu else result.p_value
        for one, result in zip(scores[1:], results[1:], strict=True)
    ]
    return Comparison([name for name, _ in systems], scores, [None, *p_values])


def check_size(systems: int, sentences: int) -> None:
    if systems > 1 and sentences > MOST_SENTENCES:
        raise UserError(
            f"A comparison takes at most {MOST_SENTENCES:,} sentences, not {sentences:,}. "
            "Use a part of the test set, or score each system by itself."
        )


def sentence_scores(texts: Texts, scorer: Scorer) -> Iterator[str]:
    """A line of JSON for each sentence of each system."""
    for name, hypotheses in texts.systems:
        values = {field: one.of_sentences(hypotheses) for field, one in scorer.measures.items()}
        for index, hypothesis in enumerate(hypotheses):
            record = {
                "system": name,
                "sentence": index + 1,
                **({"source": texts.sources[index]} if texts.sources else {}),
                "hypothesis": hypothesis,
                "references": [references[index] for references in texts.reference_sets],
                **{field: round(scores[index], 4) for field, scores in values.items()},
            }
            yield json.dumps(record, ensure_ascii=False)
