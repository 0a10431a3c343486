"""One translator in a process of its own: python translate.py KIND MODEL SETTINGS.

For each line of JSON with "sentences" and "batch_size", it prints their translations,
the seconds that took, text to text, its peak memory and its device.
"""

import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Translate = Callable[[list[str], int], list[str]]  # (sentences, batch_size) gives texts.


def ours(model: str, protect: bool = True, **settings: Any) -> Translate:
    from tf_transformer import Translator, engines

    translator = Translator.from_engine(engines.load(model, **settings))

    def translate(sentences: list[str], batch_size: int) -> list[str]:
        options = {"batch_size": batch_size, "split_sentences": False, "protect": protect}
        return translator.translate(sentences, **options)

    return translate


def session(model: str) -> Translate:
    """A SavedModel's default signature, loaded as TF Serving loads it."""
    import tensorflow as tf
    import tensorflow_text  # noqa: F401  The server links these ops.

    server = tf.compat.v1.Session(graph=tf.Graph())
    with server.graph.as_default():
        loaded = tf.compat.v1.saved_model.load(server, ["serve"], model)
    signature = loaded.signature_def["serving_default"]
    text, outputs = signature.inputs["text"].name, signature.outputs

    def translate(sentences: list[str], batch_size: int) -> list[str]:
        order, found = sorted(sentences, key=len), {}
        for start in range(0, len(order), batch_size):
            texts = order[start : start + batch_size]
            answer = server.run({name: one.name for name, one in outputs.items()}, {text: texts})
            found |= zip(texts, answer["translation"], strict=True)
        return [found[text].decode() for text in sentences]

    return translate


def ctranslate2(model: str, prefix: str, use_vmap: bool = False, **settings: Any) -> Translate:
    import ctranslate2
    import sentencepiece

    pieces = sentencepiece.SentencePieceProcessor(f"{model}/tf_transformer/vocabulary.model")
    translator = ctranslate2.Translator(model, device="auto", **settings)

    def translate(sentences: list[str], batch_size: int) -> list[str]:
        if batch_size == 1 < len(sentences):  # One after the other, as single requests come.
            return [text for sentence in sentences for text in translate([sentence], 1)]
        sources = pieces.encode([prefix + text for text in sentences], out_type=str, num_threads=1)
        results = translator.translate_batch(  # It sorts by length itself.
            sources,
            max_decoding_length=max(map(len, sources)) + 50,
            max_batch_size=min(batch_size, -(-len(sentences) // translator.num_translators)),
            beam_size=4,
            use_vmap=use_vmap,
        )
        return [pieces.decode(result.hypotheses[0]).replace("\u2047", "") for result in results]

    return translate


def transformers(model: str, prefix: str, dtype: str = "float32") -> Translate:
    import torch
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    network = AutoModelForSeq2SeqLM.from_pretrained(model, dtype=getattr(torch, dtype))
    network.eval().to("cuda" if torch.cuda.is_available() else "cpu")

    def translate(sentences: list[str], batch_size: int) -> list[str]:
        order = sorted(sentences, key=lambda text: len(tokenizer.tokenize(text)), reverse=True)
        found = {}
        for start in range(0, len(order), batch_size):
            texts = order[start : start + batch_size]
            batch = tokenizer([prefix + text for text in texts], padding=True, return_tensors="pt")
            cap = batch["input_ids"].shape[1] + 50
            with torch.inference_mode():  # With early stopping, as T5's config has it.
                ids = network.generate(
                    **batch.to(network.device), num_beams=4, max_new_tokens=cap, early_stopping=True
                )
            found |= zip(texts, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True)
        return [found[text] for text in sentences]

    return translate


def peak_megabytes() -> float | None:
    """Not `ru_maxrss`, which starts at the size of the process that started this one."""
    status = Path("/proc/self/status")
    return (
        int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) / 1e3 if status.exists() else None
    )


def device(kind: str) -> str:
    """Each library looks for a GPU in its own way, and silently takes the CPU if it finds none."""
    if kind == "transformers":
        has_gpu = sys.modules["torch"].cuda.is_available()
    elif "tensorflow" in sys.modules:
        has_gpu = sys.modules["tensorflow"].config.get_visible_devices("GPU")
    else:
        has_gpu = (
            "ctranslate2" in sys.modules and sys.modules["ctranslate2"].get_cuda_device_count()
        )
    return "GPU" if has_gpu else "CPU"


def main() -> None:
    kind, model, settings = sys.argv[1:]
    makers = {one.__name__: one for one in (ours, session, ctranslate2, transformers)}
    translate = makers[kind](model, **json.loads(settings))
    for line in sys.stdin:
        request, start = json.loads(line), time.perf_counter()
        texts = translate(request["sentences"], request["batch_size"])
        seconds = time.perf_counter() - start
        answer = {"texts": texts, "seconds": seconds, "peak": peak_megabytes()}
        print(json.dumps(answer | {"device": device(kind)}), flush=True)


if __name__ == "__main__":
    main()
