import sys

import pytest
from commands import python

from tf_transformer import TransformerConfig, UserError
from tf_transformer.cli import COMMANDS, main, train
from tf_transformer.cli.flags import RECIPES, Flags
from tf_transformer.config import DecodingConfig, TrainingConfig


def parsed(*arguments):
    flags = Flags()
    train.define_flags(flags)
    flags.parse(arguments)
    return flags


@pytest.mark.parametrize(
    ("size", "steps", "averaged"), [("base", 100_000, 5), ("big", 300_000, 20)]
)
def test_the_papers_recipes_need_no_other_flag(size, steps, averaged):
    flags = parsed(f"--flagfile={size}.flags")
    assert flags.settings(TransformerConfig) == getattr(TransformerConfig, size)()
    training = flags.settings(TrainingConfig)
    assert (training.train_steps, training.average_checkpoints) == (steps, averaged)
    assert (training.batch_tokens, training.warmup_steps, training.label_smoothing) == (
        25000,
        4000,
        0.1,
    )
    assert training.learning_rate is None and training.paper_bleu and training.is_long
    assert flags.settings(DecodingConfig) == DecodingConfig(
        beam_size=4, length_penalty=0.6, extra_length=50
    )
    assert flags.data + flags.eval_data + flags.test_data == [
        "wmt14:train",
        "wmt14:validation",
        "wmt14:test",
    ]
    assert flags.model_dir == f"runs/{size}"


@pytest.mark.parametrize("recipe", sorted(path.name for path in RECIPES.glob("*.flags")))
def test_a_runs_own_flagfile_asks_for_the_same(recipe, tmp_path):
    flags = parsed(f"--flagfile={recipe}", "--data=a b,c", "--data=d", "--nonorm_first")
    (tmp_path / "train.flags").write_text(flags.serialize())
    again = parsed("--flagfile", str(tmp_path / "train.flags"))
    assert again.data == ["a b,c", "d"]
    for settings in (TransformerConfig, TrainingConfig):
        assert again.settings(settings) == flags.settings(settings)


def test_data_replaces_a_recipes_three_sets():
    flags = parsed("--flagfile=base.flags", "--eval_data=v", "--data=a", "--data", "b")
    assert (flags.data, flags.eval_data, flags.test_data) == (["a", "b"], ["v"], None)


def test_a_typed_flag_is_never_dropped_silently(real_model, capsys):
    assert main(["train", "--data=a,b", "--flagfile=demo.flags", "--num_heads=7"]) == 1
    assert "--data is overruled by --data=demo:train" in capsys.readouterr().err
    assert main(["train", f"--init_from={real_model}", "--flagfile=demo.flags"]) == 1
    assert "vocab_size=4000, not 600" in capsys.readouterr().err


def test_either_budget_replaces_the_other():
    assert parsed("--flagfile=multi30k.flags", "--train_steps=5").train_minutes is None
    assert not parsed("--flagfile=demo.flags", "--train_minutes=2").was_given("train_steps")


def test_a_local_flagfile_comes_before_a_recipe_and_may_build_on_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demo.flags").write_bytes(
        b"\xef\xbb\xbf--flagfile=demo.flags\r\n# mine\r\n--d_ff=7"
    )
    flags = parsed("--flagfile=demo.flags")
    assert (flags.d_ff, flags.data) == (7, ["demo:train"])


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--flagfile=nowhere.flags", "base.flags"),
        ("--d_modle=3", "d_model"),
        ("--d_model=many", "d_model"),
        ("--d_model=30", "multiple of num_heads"),
        ("--dropout=1", "dropout must be below 1"),
        ("--dropout=nan", "dropout must be finite"),
        ("--train_minutes=0", "train_minutes must be above 0"),
        ("--precision=int8", "bfloat16"),
        ("--strategy=tpu", "--tpu=local"),
        ("--data=nowhere.en,nowhere.de", "nowhere.en"),
        ("--vocabulary=nowhere.model", "nowhere.model"),
        ("--init_from=nowhere", "nowhere"),
        ("--model_dir=", "--model_dir is required"),
        ("--seed", "needs a value"),
        ("stray", "stray"),
    ],
)
def test_a_mistake_gets_one_message(flag, words, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["train", "--flagfile=demo.flags", flag]) == 1
    output = capsys.readouterr()
    assert words in output.err and output.err.count("\n") == 1 and not output.out
    assert not list(tmp_path.iterdir())


def test_help_and_flag_errors_come_before_tensorflow():
    code = f"""
import sys
from tf_transformer.cli import main
for name in {list(COMMANDS)}:
    assert main([name, "--help"]) == 0 and main([name, "--nonsense"]) == 1
assert main(["train", "--flagfile=base.flags", "--num_heads=7"]) == 1
assert "tensorflow" not in sys.modules
"""
    assert "--batch_tokens" in python(code).stdout


def test_settings_refuse_wrong_types_and_names():
    with pytest.raises(UserError, match="d_model must be a whole number, not 64.0"):
        TransformerConfig(d_model=64.0)
    with pytest.raises(UserError, match="Unknown setting layers"):
        TransformerConfig.tiny(layers=2)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "darwin", reason="TensorFlow has no oneDNN there")
def test_onednn_is_chosen_unless_the_user_chose_or_it_is_too_late():
    unset = {"TF_ENABLE_ONEDNN_OPTS": None, "TF_CPP_MIN_LOG_LEVEL": None}
    show = "import tf_transformer as tft, os; print(os.environ.get('TF_ENABLE_ONEDNN_OPTS'))"
    compile = "; tft.Transformer(tft.TransformerConfig.tiny()).compile()"
    assert python(show, TF_ENABLE_ONEDNN_OPTS="0").stdout == "0\n"
    in_time = python(show + compile, **unset)
    assert (in_time.stdout, in_time.stderr) == ("1\n", "")
    assert (
        "Import tf_transformer first"
        in python("import tensorflow; " + show + compile, **unset).stderr
    )


def test_two_typed_budgets_are_warned_of(capsys):
    flags = ["train", "--flagfile=demo.flags", "--num_heads=7", "--train_minutes=2"]
    assert main(flags) == 1 and "overruled" not in capsys.readouterr().err
    assert main([*flags, "--train_steps=5"]) == 1
    assert "--train_minutes is overruled by --train_steps=5" in capsys.readouterr().err
