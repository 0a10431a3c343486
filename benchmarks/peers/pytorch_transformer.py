"""PyTorch's nn.Transformer with fused Adam, and dropout only where the paper has it."""

from typing import Any

import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_float32_matmul_precision("high" if DEVICE == "cuda" else "highest")  # As TensorFlow.


class Trainer:
    def __init__(self, task: dict[str, Any]) -> None:
        self.task, width = task, task["d_model"]
        self.embedding = nn.Embedding(task["vocab_size"], width)
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        self.transformer = nn.Transformer(
            width,
            task["num_heads"],
            task["num_encoder_layers"],
            task["num_decoder_layers"],
            task["d_ff"],
            task["dropout"],
            batch_first=True,
            norm_first=task["norm_first"],
        )
        for module in list(self.transformer.modules()):
            if isinstance(module, nn.MultiheadAttention):
                module.dropout = 0.0
            if isinstance(module, nn.TransformerEncoderLayer | nn.TransformerDecoderLayer):
                module.dropout = nn.Identity()  # The one inside the feed-forward network.
        model = nn.ModuleList([self.embedding, self.transformer]).to(DEVICE)
        self.optimizer = torch.optim.Adam(model.parameters(), 1e-4, (0.9, 0.98), 1e-9, fused=True)
        frequencies = 10000 ** -(torch.arange(0, width, 2) / width)
        angles = torch.arange(2 * task["max_length"])[:, None] * frequencies
        self.positions = torch.stack([angles.sin(), angles.cos()], 2).flatten(1).to(DEVICE)

    def step_on_padded(
        self, source: torch.Tensor, inputs: torch.Tensor, target: torch.Tensor
    ) -> torch.Tensor:
        padding = source == self.task["pad_id"]
        output = self.transformer(
            *(self._embed(ids) for ids in (source, inputs)),
            tgt_mask=self.transformer.generate_square_subsequent_mask(inputs.shape[1], DEVICE),
            tgt_is_causal=True,
            src_key_padding_mask=padding,
            memory_key_padding_mask=padding,
        )
        real = target != self.task["pad_id"]
        return self._update(self._loss(output[real], target[real]))

    def _embed(self, ids: torch.Tensor) -> torch.Tensor:
        x = self.embedding(ids) * self.task["d_model"] ** 0.5 + self.positions[: ids.shape[1]]
        return nn.functional.dropout(x, self.task["dropout"])

    def _loss(self, output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        logits = nn.functional.linear(output, self.embedding.weight)
        return nn.functional.cross_entropy(
            logits, target, ignore_index=self.task["pad_id"], label_smoothing=0.1
        )

    def _update(self, loss: torch.Tensor) -> torch.Tensor:
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()
