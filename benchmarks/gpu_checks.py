"""What a user does first, run for `gpu.py` on the device that is there.

    python benchmarks/gpu_checks.py commands|fit|two_devices DIRECTORY [--tiny]

A check prints what it found as its last line, or ends with an error.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from reporting import ROOT

import tf_transformer as tft

import keras  # isort: skip
import tensorflow as tf  # isort: skip

SHIPPED = ROOT / "saved_models" / "tatoeba-en-de"


def tool(name: str, *flags: object, text: str = "") -> str:
    command = [sys.executable, ROOT / "tools" / f"{name}.py", *map(str, flags)]
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def commands(home: Path, tiny: bool) -> str:
    """The README's commands, with the synthetic corpus as the user's files."""
    german = tool("translate", f"--model={SHIPPED}", text="Where is the nearest station?")
    assert german == "Wo ist der nächste Bahnhof?\n", german
    if not tiny:  # It downloads the model.
        t5 = ["--model=google-t5/t5-small", "--target_lang=de"]
        german = tool("translate", *t5, text="The house is wonderful.")
        assert german == "Das Haus ist wunderbar.\n", german
    data = {}
    for split in ("train", "test"):
        paths = [home / f"{split}.{language}" for language in ("en", "de")]
        pairs = list(tft.Corpus.load(f"demo:{split}"))
        for side, path in enumerate(paths):
            path.write_text("".join(f"{pair[side]}\n" for pair in pairs), "utf-8")
        data[split] = f"--data={paths[0]},{paths[1]}"
    run, lite = home / "run", home / "lite"
    tool("prepare", data["train"])
    steps = ["--train_steps=250", "--warmup_steps=50"] if tiny else []
    tool("train", "--flagfile=demo.flags", f"--model_dir={run}", data["train"], *steps)
    tool("export", f"--model={run}", "--format=tflite", "--quantize=int8", f"--output={lite}")
    trained, exported = (
        json.loads(tool("evaluate", f"--model={model}", data["test"], "--json"))["bleu"]
        for model in (run, lite)
    )
    assert min(trained, exported) > (10 if tiny else 90), (trained, exported)
    return f"BLEU {trained:.1f} on the synthetic corpus, and {exported:.1f} as TFLite"


def small_task() -> tuple[list[tuple[str, str]], tft.Vocabulary, tft.TransformerConfig]:
    corpus = list(tft.Corpus.load("demo:train"))[:1000]
    vocabulary = tft.Vocabulary.train(corpus, size=400)
    config = tft.TransformerConfig.tiny(
        vocab_size=len(vocabulary), num_encoder_layers=1, num_decoder_layers=1, dropout=0
    )
    return corpus, vocabulary, config


def fit(home: Path, tiny: bool) -> str:
    """The README's notebook."""
    corpus, vocabulary, config = small_task()
    model = tft.Transformer(config)
    model.compile(keras.optimizers.Adam(2e-3))
    history = model.fit(tft.make_dataset(corpus, vocabulary, 1024), epochs=5, verbose=0)
    first, *_, last = history.history["loss"]
    assert last < 0.8 * first, (first, last)
    assert all(tft.Translator(model, vocabulary).translate([corpus[0][0]]))
    return f"the loss falls from {first:.2f} to {last:.2f}"


def two_devices(home: Path, tiny: bool) -> str:
    """Two logical devices under `MirroredStrategy` must make the updates of one."""
    kind = "GPU" if tf.config.list_physical_devices("GPU") else "CPU"
    half = tf.config.LogicalDeviceConfiguration(1024 if kind == "GPU" else None)
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices(kind)[0], [half] * 2)
    tf.config.experimental.enable_tensor_float_32_execution(False)
    corpus, vocabulary, config = small_task()
    start, results = tft.Transformer(config).get_weights(), []
    mirrored = tf.distribute.MirroredStrategy([f"{kind}:0", f"{kind}:1"])
    for strategy in (tf.distribute.get_strategy(), mirrored):
        with strategy.scope():
            model = tft.Transformer(config)
            model.set_weights(start)
            model.compile(keras.optimizers.SGD(0.1))  # Adam would blow rounding errors up.
            dataset = tft.make_dataset(corpus, vocabulary, 1024).take(4)
        model.fit(dataset, verbose=0)
        results.append(model.get_weights())
    moved, apart = (
        max(np.abs(one - other).max() for one, other in zip(results[0], weights, strict=True))
        for weights in (start, results[1])
    )
    assert apart < moved / 100, (apart, moved)
    return f"weights within {apart:.0e} of one device's, after moving by {moved:.0e}"


if __name__ == "__main__":
    checks = {check.__name__: check for check in (commands, fit, two_devices)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args()
    print(checks[options.check](options.directory, options.tiny))
