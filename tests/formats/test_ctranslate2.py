import dataclasses
import itertools
import re
from pathlib import Path

import ctranslate2 as ctranslate2_runtime
import pytest
from formats.random_models import SENTENCES

from tf_transformer import Corpus, TransformerConfig, UserError, formats, interop
from tf_transformer.formats.ctranslate2 import writer as ctranslate2
from tf_transformer.settings import setting
from tf_transformer.text import shortlist


@pytest.mark.slow
def test_the_documented_client_translates(source, exported, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text("utf-8")
    [code] = [c for c in re.findall(r"```python\n(.*?)```", manual, re.S) if "translate_batch" in c]
    (tmp_path / "ct2").symlink_to(exported("real", "ctranslate2").path)
    monkeypatch.chdir(tmp_path)
    client = {}
    exec(code, client)
    model = source("real")
    [[expected]] = model.translate(["A dog runs."], model.decoding.replace(beam_size=1))
    assert client["translation"] == expected.text


@pytest.mark.slow
def test_n_best_has_the_papers_scores_best_first(source, loaded):
    model = source("real")
    decoding = model.decoding.replace(n_best=3, length_penalty=2.0)
    [found] = loaded("real", "ctranslate2").translate(["I like dogs."], decoding)
    [expected] = model.translate(["I like dogs."], decoding.replace(beam_size=10, n_best=10))
    assert len({one.text for one in found}) == 3
    assert [one.score for one in found] == sorted((one.score for one in found), reverse=True)
    scores = {one.text: one.score for one in reversed(expected)}
    assert found[0].score == pytest.approx(scores[found[0].text], abs=1e-3)


@pytest.mark.slow
def test_positions_beyond_the_table_are_refused(loaded):
    engine = loaded("post_norm", "ctranslate2")
    longest, limit = "é" * 19, engine.config.max_length
    [[found]] = engine.translate([longest], engine.decoding.replace(extra_length=limit))
    assert found.score < 0
    with pytest.raises(UserError, match=f"--extra_length={limit + 1}"):
        engine.translate(SENTENCES, engine.decoding.replace(extra_length=limit + 1))


@pytest.mark.slow
def test_a_shortlist_is_its_vocabulary_map(source, tmp_path, monkeypatch):
    monkeypatch.setattr(shortlist, "FREQUENT", 20)
    monkeypatch.setattr(shortlist, "FOR_EACH_PIECE", 3)
    model, pairs = source("post_norm"), list(itertools.islice(Corpus.load("demo"), 500))
    path = interop.export(model, "ctranslate2", tmp_path / "x", shortlist=pairs).path
    pieces, ids = model.vocabulary.pieces, model.padded_ids(SENTENCES[:1])
    [allowed] = shortlist.Shortlist.learn(pairs, model.vocabulary).allowed(ids)
    [found] = ctranslate2_runtime.Translator(str(path)).translate_batch(
        [pieces(ids[0, :-1].tolist())], use_vmap=True, beam_size=1, min_decoding_length=20
    )
    assert set(found.hypotheses[0]) <= set(pieces(allowed.nonzero()[0].tolist()))
    greedy = model.decoding.replace(beam_size=1)
    [[short]], [[full]] = (e.translate(SENTENCES[:1], greedy) for e in (formats.load(path), model))
    assert short.score != pytest.approx(full.score, abs=0.1)


def test_a_setting_that_it_cannot_express_is_refused_by_name():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Extended(TransformerConfig):
        window: int = setting(0, "A setting that the export knows nothing of.")

    ctranslate2.check_expressible(Extended())
    with pytest.raises(UserError, match="CTranslate2 cannot express window=5"):
        ctranslate2.check_expressible(Extended(window=5))
