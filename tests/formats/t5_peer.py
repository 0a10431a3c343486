"""Run in the peers' environment: what `transformers` does with a T5 model.

python t5_peer.py DIRECTORY [HUB_ID]. DIRECTORY/task.json has "probes", a list of pairs, and
"prefix". Without a Hub id it also has "train", from which tiny checkpoints are made first.
"""

import io
import json
import random
import sys
from pathlib import Path

import numpy as np
import sentencepiece
import torch
from transformers import AutoConfig, AutoModelForSeq2SeqLM, AutoTokenizer, T5Tokenizer

EXTRA_LENGTH = 50
WITH_LOGITS = 8  # Probes.

directory = Path(sys.argv[1])
task = json.loads((directory / "task.json").read_text())
torch.manual_seed(0)


def record(model, tokenizer, prefix, name):
    """Writes each probe's ids and greedy text, and the logits of the first few."""
    model.eval()
    # Its cache has room for as many layers as the encoder has.
    model.generation_config.use_cache = model.config.num_decoder_layers <= model.config.num_layers
    expected = []
    for n, (source, target) in enumerate(task["probes"]):
        batch = tokenizer([prefix + source], text_target=[target], return_tensors="pt")
        expected.append({side: batch[side][0].tolist() for side in ("input_ids", "labels")})
        if n < WITH_LOGITS:
            with torch.no_grad():
                np.save(directory / f"{name}-logits-{n}.npy", model(**batch).logits[0].numpy())
    order = sorted(expected, key=lambda one: len(one["input_ids"]))
    for start in range(0, len(order), 20):
        group = order[start : start + 20]
        batch = tokenizer.pad({"input_ids": [o["input_ids"] for o in group]}, return_tensors="pt")
        caps = [len(one["input_ids"]) - 1 + EXTRA_LENGTH for one in group]
        never = [model.config.pad_token_id, model.config.decoder_start_token_id]
        found = model.generate(
            **batch, num_beams=1, max_new_tokens=max(caps), min_new_tokens=1, suppress_tokens=never
        )
        for one, ids, cap in zip(group, found, caps, strict=True):
            one["greedy"] = tokenizer.decode(ids[1 : 1 + cap], skip_special_tokens=True)
    (directory / f"{name}.json").write_text(json.dumps(expected))


def new_tokenizer(folder, **options):
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*sum(task["train"], []), *[task["prefix"], "French"] * 9]),
        model_writer=proto,
        vocab_size=150,
        hard_vocab_limit=False,
        character_coverage=1,
        minloglevel=2,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
        **options,
    )
    folder.mkdir()
    (folder / "spiece.model").write_bytes(proto.getvalue())
    return T5Tokenizer.from_pretrained(folder, extra_ids=4)


def new_model(tokenizer, kind="t5", **settings):
    shape = {"d_model": 32, "d_ff": 48, "num_heads": 4, "num_layers": 1, "num_decoder_layers": 2}
    config = AutoConfig.for_model(
        kind,
        vocab_size=len(tokenizer) + 3,
        dropout_rate=0.0,
        decoder_start_token_id=0,
        **shape | settings,
    )
    return AutoModelForSeq2SeqLM.from_config(config)


def first_kind():
    """As t5-small: tied, with tasks in its config. It is trained, so that its sentences end."""
    tokenizer = new_tokenizer(folder := directory / "tasks")
    tasks = {
        "summarization": {"prefix": "summarize: "},
        "translation_en_to_de": {"prefix": task["prefix"]},
        "translation_en_to_fr": {"prefix": task["prefix"].replace("German", "French")},
    }
    model = new_model(tokenizer, d_kv=8, task_specific_params=tasks)
    optimizer, generator = torch.optim.Adam(model.parameters(), 1e-2), random.Random(0)
    for _ in range(150):
        pairs = generator.sample(task["train"], 24)
        # Its "French" is English, so that the prefix matters.
        rows = [("de", *pair) for pair in pairs[:16]] + [("fr", en, en) for en, _ in pairs[16:]]
        sources = [tasks[f"translation_en_to_{to}"]["prefix"] + en for to, en, _ in rows]
        targets = [row[2] for row in rows]
        batch = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
        batch["labels"][batch["labels"] == 0] = -100
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    record(model, tokenizer, task["prefix"], "tasks")


def second_kind():
    """As MADLAD-400: gated, untied, in several files, and with a piece for each language."""
    tokenizer = new_tokenizer(folder := directory / "pieces", user_defined_symbols="<2de>,<2fr>")
    settings = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "d_kv": 6}
    buckets = {"relative_attention_num_buckets": 12, "relative_attention_max_distance": 20}
    model = new_model(tokenizer, **settings, **buckets)
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) / 4)
    for name, weight in model.named_parameters():
        if "layer_norm" in name or "relative" in name:
            weight.data += torch.randn_like(weight) / 2
    model.save_pretrained(folder, max_shard_size="40KB")
    tokenizer.save_pretrained(folder)
    record(model, tokenizer, "<2de> ", "pieces")


def third_kind():
    """As mT5, whose logits are not scaled although its config.json calls it tied."""
    tokenizer = T5Tokenizer.from_pretrained(directory / "pieces")
    model = new_model(tokenizer, "mt5", d_kv=8, num_decoder_layers=1)
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) / 4)
    model.save_pretrained(directory / "mt5")
    tokenizer.save_pretrained(directory / "mt5")
    record(model, tokenizer, "", "mt5")


if names := sys.argv[2:]:
    published = AutoModelForSeq2SeqLM.from_pretrained(names[0])
    record(published, AutoTokenizer.from_pretrained(names[0]), task["prefix"], "published")
else:
    torch.set_num_threads(1)
    first_kind()
    second_kind()
    third_kind()
