"""Run in the peers' environment: `transformers` trains a tiny Marian model and says what it does.

python marian_peer.py DIRECTORY, where DIRECTORY/task.json has "train" and "probes", lists of pairs.
"""

import io
import json
import random
import shutil
import sys
from pathlib import Path

import numpy as np
import sentencepiece
import torch
from transformers import MarianConfig, MarianMTModel, MarianTokenizer

directory = Path(sys.argv[1])
task = json.loads((directory / "task.json").read_text())
folder = directory / "safetensors"
folder.mkdir()
torch.manual_seed(0)
torch.set_num_threads(1)

pieces = {"</s>": None, "<unk>": None, ">>de<<": None, ">>up<<": None}
for name, texts in zip(("source.spm", "target.spm"), zip(*task["train"], strict=True), strict=True):
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=proto,
        vocab_size=120,
        hard_vocab_limit=False,
        character_coverage=1,
        minloglevel=2,
    )
    (folder / name).write_bytes(proto.getvalue())
    cutter = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())
    pieces |= dict.fromkeys(cutter.id_to_piece(id) for id in range(3, len(cutter)))
ids = {piece: id for id, piece in enumerate([*pieces, "<pad>"])}
(folder / "vocab.json").write_text(json.dumps(ids))
paths = [str(folder / name) for name in ("source.spm", "target.spm", "vocab.json")]
tokenizer = MarianTokenizer(*paths, source_lang="en", target_lang="de")

pad = ids["<pad>"]
model = MarianMTModel(
    MarianConfig(
        vocab_size=len(ids),
        d_model=32,
        encoder_layers=1,
        decoder_layers=2,
        encoder_ffn_dim=48,
        decoder_ffn_dim=48,
        encoder_attention_heads=4,
        decoder_attention_heads=4,
        max_position_embeddings=128,
        activation_function="swish",
        scale_embedding=True,
        pad_token_id=pad,
        decoder_start_token_id=pad,
        dropout=0.0,
        init_std=0.1,
    )
)
model.final_logits_bias.normal_(0, 0.5)
optimizer, generator = torch.optim.Adam(model.parameters(), 5e-3), random.Random(0)
for _ in range(200):
    sources, targets = zip(*generator.sample(task["train"], 24), strict=True)
    tagged = [f">>de<< {source}" for source in sources]
    batch = tokenizer(tagged, text_target=list(targets), padding=True, return_tensors="pt")
    batch["labels"][batch["labels"] == pad] = -100
    model(**batch).loss.backward()
    optimizer.step()
    optimizer.zero_grad()

model.eval()
model.final_logits_bias[0, pad] = 10  # Published models give the untrained padding much weight.
model.generation_config.update(
    num_beams=4, bad_words_ids=[[pad]], renormalize_logits=True, max_length=128
)
model.save_pretrained(folder)
tokenizer.save_pretrained(folder)

expected = []
for n, (source, target) in enumerate(task["probes"]):
    batch = tokenizer([source], text_target=[target], return_tensors="pt")
    with torch.no_grad():
        np.save(directory / f"logits-{n}.npy", model(**batch).logits[0].numpy())
    greedy = model.generate(batch["input_ids"], num_beams=1)
    beam = model.generate(batch["input_ids"], return_dict_in_generate=True, output_scores=True)
    expected.append(
        {
            "source_ids": batch["input_ids"][0].tolist(),
            "target_ids": batch["labels"][0].tolist(),
            "greedy": tokenizer.decode(greedy[0], skip_special_tokens=True),
            "beam": tokenizer.decode(beam.sequences[0], skip_special_tokens=True),
            "score": beam.sequences_scores[0].item(),
        }
    )
(directory / "expected.json").write_text(json.dumps(expected))

# As older repositories have it: a pickle, here in float16, with every tied copy and the sinusoids.
old = shutil.copytree(folder, directory / "pickle", ignore=shutil.ignore_patterns("*.safetensors"))
torch.save({name: t.half() for name, t in model.state_dict().items()}, old / "pytorch_model.bin")
