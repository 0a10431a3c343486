import dataclasses
import re
from pathlib import Path

import pytest
from formats.random_models import SENTENCES

from tf_transformer import TransformerConfig, UserError
from tf_transformer.formats.ctranslate2 import writer as ctranslate2
from tf_transformer.settings import setting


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


def test_a_setting_that_it_cannot_express_is_refused_by_name():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Extended(TransformerConfig):
        window: int = setting(0, "A setting that the export knows nothing of.")

    ctranslate2.check_expressible(Extended())
    with pytest.raises(UserError, match="CTranslate2 cannot express window=5"):
        ctranslate2.check_expressible(Extended(window=5))
