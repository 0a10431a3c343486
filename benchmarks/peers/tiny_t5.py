"""Writes a T5 checkpoint with random weights, to try a benchmark without a download.

python tiny_t5.py DIRECTORY < sentences
"""

import sys
from pathlib import Path

import sentencepiece
import torch
from transformers import T5Config, T5ForConditionalGeneration, T5Tokenizer

PREFIX = "translate English to German: "


def main() -> None:
    directory = Path(sys.argv[1])
    directory.mkdir(parents=True)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(PREFIX + line for line in sys.stdin),
        model_prefix=directory / "spiece",
        vocab_size=300,
        hard_vocab_limit=False,
        character_coverage=1,
        minloglevel=2,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
    )
    tokenizer = T5Tokenizer.from_pretrained(directory, extra_ids=0)
    shape = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_heads": 2, "num_layers": 1}
    tasks = {"translation_en_to_de": {"prefix": PREFIX}}
    config = T5Config(
        vocab_size=len(tokenizer), decoder_start_token_id=0, task_specific_params=tasks, **shape
    )
    torch.manual_seed(0)
    T5ForConditionalGeneration(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)


if __name__ == "__main__":
    main()
