import os
import shutil
import subprocess
import sys

import pytest
import wmt_stand_in

from tf_transformer import Corpus, UserError
from tf_transformer.corpus import sources

pytestmark = pytest.mark.slow

TRAIN = [(f"Dog number {n} runs.", f"Hund Nummer {n} läuft.") for n in range(30)]
VALIDATION = [("A cat\rsleeps.", "Eine Katze schläft.\r")]
TEST = [("A bird sings.", "Ein Vogel singt."), ("Tom & Mary.", "Tom & Maria.")]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    train = [*TRAIN, ("", "Leer.")]
    return wmt_stand_in.prepare(tmp_path_factory.mktemp("tfds"), train, VALIDATION, TEST)


@pytest.fixture(autouse=True)
def offline(prepared, monkeypatch):
    for name, value in prepared.items():
        monkeypatch.setenv(name, value)
    with wmt_stand_in.offline():
        yield


def test_wmt14_goes_from_english_to_german():
    assert sorted(Corpus.load("wmt14")) == sorted(TRAIN)
    assert list(Corpus.load("wmt14:validation")) == [("A cat sleeps.", "Eine Katze schläft.")]
    assert sorted(Corpus.load("wmt14:test")) == TEST
    assert sorted((en, de) for de, en in Corpus.load("wmt14:test", "de", "en")) == TEST


@pytest.mark.parametrize("split", ["train", "train[5:12]", "train[:10%]+test"])
def test_the_same_pairs_as_tfds_reads(prepared, split):
    import tensorflow_datasets as tfds

    builder = tfds.builder_cls("wmt14_translate")(
        data_dir=prepared["TFDS_DATA_DIR"], config="de-en"
    )
    in_order = tfds.ReadConfig(interleave_cycle_length=1)
    dataset = builder.as_dataset(split, as_supervised=True, read_config=in_order)
    expected = [(de.decode(), en.decode()) for de, en in dataset.as_numpy_iterator()]
    assert list(Corpus.load(f"tfds:wmt14_translate/de-en:{split}", "de", "en")) == expected


@pytest.mark.parametrize(
    ("data", "language", "message"),
    [
        ("tfds:no_such_corpus", "en", "has no 'no_such_corpus'"),
        ("tfds:wmt14_translate/en-de", "en", "no config 'en-de'; it has .*de-en"),
        ("tfds:wmt14_translate/de-en:dev", "en", "no split 'dev'; it has .*validation"),
        ("tfds:wmt14_translate/de-en", "fr", "which two are fr and"),
        ("tfds:mnist", "en", "does not hold pairs of texts"),
    ],
)
def test_mistakes(data, language, message):
    with pytest.raises(UserError, match=message):
        Corpus.load(data, language)


def test_a_copy_under_the_data_directory_comes_first(prepared, tmp_path, monkeypatch):
    shutil.copytree(prepared["TFDS_DATA_DIR"], tmp_path / "tensorflow_datasets")
    monkeypatch.setenv("TF_TRANSFORMER_DATA", str(tmp_path))
    corpus = Corpus.load("wmt14")
    (shard,) = corpus.files
    assert shard.is_relative_to(tmp_path)
    shard.write_bytes(shard.read_bytes()[:-10])
    with pytest.raises(UserError, match="is damaged or missing. Delete"):
        list(corpus)


def test_the_size_of_what_is_prepared():
    whole = sum(file.stat().st_size for file in Corpus.load("wmt14").files)
    assert sources.text_bytes(["tfds:wmt14_translate/de-en:train[:10]"]) == whole // 3
    assert sources.disk_needed(["wmt14", "wmt14:test"]) == 0


@pytest.mark.release
def test_preparing_and_reading_leave_the_devices_open_to_choice(tmp_path):
    code = f"""if True:
        import tensorflow as tf, wmt_stand_in
        from tf_transformer import Corpus
        with wmt_stand_in.archives({str(tmp_path)!r}, {TRAIN}, {VALIDATION}, {TEST}):
            print(len(Corpus.load("wmt14")))
        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(cpu, halves)
    """
    paths = {"TFDS_DATA_DIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output([sys.executable, "-c", code], env=os.environ | paths) == b"30\n"
