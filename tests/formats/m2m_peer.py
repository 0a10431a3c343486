"""Run in the peers' environment: one tiny model, under M2M-100's tokeniser and under NLLB-200's.

python m2m_peer.py DIRECTORY, where DIRECTORY/task.json has "train" and "probes", lists of pairs.
"""

import io
import json
import random
import sys
from pathlib import Path

import numpy as np
import sentencepiece
import torch
from transformers import (
    M2M100Config,
    M2M100ForConditionalGeneration,
    M2M100Tokenizer,
    NllbTokenizer,
)
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES

CUTTER = "sentencepiece.bpe.model"

directory = Path(sys.argv[1])
task = json.loads((directory / "task.json").read_text())
torch.manual_seed(0)
torch.set_num_threads(1)

proto = io.BytesIO()
sentencepiece.SentencePieceTrainer.train(
    sentence_iterator=iter(sum(task["train"], [])),
    model_writer=proto,
    model_type="bpe",
    vocab_size=200,
    character_coverage=1,
    minloglevel=2,
)
cutter = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())
for name in ("m2m", "nllb"):
    (directory / name).mkdir()
    (directory / name / CUTTER).write_bytes(proto.getvalue())


def m2m_tokenizer(folder):
    """Its ids are in an order of their own."""
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *sorted(cutter.id_to_piece(list(range(3, 200))))]
    (folder / "vocab.json").write_text(json.dumps({piece: id for id, piece in enumerate(pieces)}))
    return M2M100Tokenizer(folder / "vocab.json", folder / CUTTER, src_lang="en", tgt_lang="de")


def nllb_tokenizer(folder):
    tokenizer = NllbTokenizer.from_pretrained(folder, tgt_lang="deu_Latn")
    tokenizer.add_tokens(FAIRSEQ_LANGUAGE_CODES, special_tokens=True)
    tokenizer.src_lang = "eng_Latn"
    return tokenizer


def trained(tokenizer, vocab_size, steps):
    sides = {"layers": 1, "ffn_dim": 48, "attention_heads": 4, "layerdrop": 0.0}
    shape = {f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sides.items()}
    shape |= {"decoder_layers": 2, "d_model": 32, "max_position_embeddings": 128}
    model = M2M100ForConditionalGeneration(
        M2M100Config(vocab_size=vocab_size, dropout=0.0, init_std=0.1, **shape)
    )
    optimizer, generator = torch.optim.Adam(model.parameters(), 1e-2), random.Random(0)
    for _ in range(steps):
        sources, targets = map(list, zip(*generator.sample(task["train"], 16), strict=True))
        batch = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
        batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
        # So that it would begin with another piece, if it were not forced.
        inputs = torch.cat([torch.full((16, 1), 2), batch["labels"][:, :-1].abs() % vocab_size], 1)
        batch["labels"][:, 0] = 5
        model(**batch, decoder_input_ids=inputs).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.eval()


for name, make_tokenizer in (("m2m", m2m_tokenizer), ("nllb", nllb_tokenizer)):
    tokenizer = make_tokenizer(folder := directory / name)
    model = trained(tokenizer, vocab_size=201 + (108 if name == "m2m" else 205), steps=70)
    model.generation_config.update(num_beams=3, max_length=60)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    expected = []
    for n, (source, target) in enumerate(task["probes"]):
        batch = tokenizer([source], text_target=[target], return_tensors="pt")
        expected.append({side: batch[side][0].tolist() for side in ("input_ids", "labels")})
        with torch.no_grad():
            np.save(directory / f"{name}-logits-{n}.npy", model(**batch).logits[0].numpy())
        [ids] = model.generate(batch["input_ids"], forced_bos_token_id=expected[-1]["labels"][0])
        expected[-1]["beam"] = tokenizer.decode(ids[2:], skip_special_tokens=True)
    (directory / f"{name}.json").write_text(json.dumps(expected))
