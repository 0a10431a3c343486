"""What a run scores."""

from translator.fake_engine import vocabulary

import tf_transformer as tft
from tf_transformer.engines.engine import Engine, Hypothesis
from tf_transformer.stored.model_directory import Description
from tf_transformer.training import validation


class Forgetful(Engine):
    """Copies its source, without any placeholder."""

    def __init__(self):
        self.vocabulary = vocabulary()
        self.config = tft.TransformerConfig.tiny(vocab_size=len(self.vocabulary))

    def translate(self, sentences, decoding):
        return [[Hypothesis(text.replace(" %s", ""), -1.0, False)] for text in sentences]

    def score(self, sources, targets):
        return [-2.0 * (len(self.vocabulary.encode(text, target=True)) + 1) for text in targets]


def test_the_bare_model_is_scored_and_threads_keep_the_order(tmp_path, monkeypatch):
    engine = Forgetful()
    pairs = [(f"I see %s dog number {n} here.", f"I see dog number {n} here.") for n in range(11)]
    description = Description(engine.config, engine.vocabulary)
    validator = validation.Validator(description, {description.languages: pairs}, tmp_path, 2)
    validator.engine = engine
    monkeypatch.setattr(validation, "BATCH_SIZE", 2)
    assert validator.translate(pairs) == [target for _, target in pairs]
    bleu, loss, _ = validator.validate()
    assert (round(bleu), loss) == (100, 2)
