"""The paper's Transformer in PyTorch, as someone who cares for speed would write it.

It has one matrix for Q, K and V, `scaled_dot_product_attention`, `torch.compile` and fused Adam.
On a GPU the whole step is one CUDA graph. It reads the same packed rows as our step, and keeps the
same things in float32. Layers are compiled one by one, so that alike layers share their code.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_float32_matmul_precision("high" if DEVICE == "cuda" else "highest")  # As TensorFlow.

Task = dict[str, Any]


class Attention(nn.Module):
    def __init__(self, task: Task) -> None:
        super().__init__()
        self.width, self.heads = task["d_model"], task["num_heads"]
        self.inputs = nn.Linear(self.width, 3 * self.width)
        self.output = nn.Linear(self.width, self.width)

    def forward(self, x: Tensor, mask: Tensor, memory: Tensor | None = None) -> Tensor:
        if memory is None:
            parts = self.inputs(x).chunk(3, -1)
        else:
            weight, bias, width = self.inputs.weight, self.inputs.bias, self.width
            keys_and_values = functional.linear(memory, weight[width:], bias[width:])
            parts = (
                functional.linear(x, weight[:width], bias[:width]),
                *keys_and_values.chunk(2, -1),
            )
        heads = [part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts]
        attended = functional.scaled_dot_product_attention(*heads, attn_mask=mask)
        return self.output(attended.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    def __init__(self, task: Task, decodes: bool) -> None:
        super().__init__()
        width, inner, self.dropout = task["d_model"], task["d_ff"], task["dropout"]
        self.self_attention = Attention(task)
        self.cross_attention = Attention(task) if decodes else None
        self.feed_forward = nn.Sequential(
            nn.Linear(width, inner), nn.ReLU(), nn.Linear(inner, width)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width, 1e-6) for _ in range(2 + decodes))

    def forward(
        self, x: Tensor, mask: Tensor, memory: Tensor | None = None, across: Tensor | None = None
    ) -> Tensor:
        x = self.add_and_norm(0, x, self.self_attention(x, mask))
        if self.cross_attention is not None:
            x = self.add_and_norm(1, x, self.cross_attention(x, across, memory))
        return self.add_and_norm(-1, x, self.feed_forward(x))

    def add_and_norm(self, index: int, x: Tensor, y: Tensor) -> Tensor:
        return self.norms[index](x + functional.dropout(y, self.dropout)).to(y.dtype)


class Transformer(nn.Module):
    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task, width = task, task["d_model"]
        self.dtype = getattr(torch, task["precision"])
        self.embedding = nn.Parameter(torch.randn(task["vocab_size"], width) * width**-0.5)
        self.encoder, self.decoder = (
            nn.ModuleList(Layer(task, decodes) for _ in range(task[f"num_{name}_layers"]))
            for name, decodes in (("encoder", False), ("decoder", True))
        )
        for layer in (*self.encoder, *self.decoder):
            layer.compile(fullgraph=True, dynamic=False)
        self.register_buffer("frequencies", 10000 ** -(torch.arange(0, width, 2) / width))

    def forward(
        self, source: Tensor, inputs: Tensor, sources: Tensor, targets: Tensor, labels: Tensor
    ) -> Tensor:
        """The mean loss. `sources` and `targets` number the sentences of each row."""
        x, y, source_mask, target_mask, across = self.begin(source, inputs, sources, targets)
        for layer in self.encoder:
            x = layer(x, source_mask)
        for layer in self.decoder:
            y = layer(y, target_mask, x, across)
        return self.loss(y, labels)

    @torch.compile(fullgraph=True, dynamic=False)
    def begin(
        self, source: Tensor, inputs: Tensor, sources: Tensor, targets: Tensor
    ) -> tuple[Tensor, ...]:
        """The embeddings of both sides, and the three masks."""
        pairs = (sources, sources), (targets, targets), (targets, sources)
        source_mask, target_mask, across = (
            one[:, :, None] == other[:, None] for one, other in pairs
        )
        masks = (source_mask, target_mask.tril(), across)
        biases = (torch.where(mask[:, None], 0.0, -1e4).to(self.dtype) for mask in masks)
        return self.embed(source, source_mask), self.embed(inputs, target_mask), *biases

    def embed(self, ids: Tensor, same_sentence: Tensor) -> Tensor:
        angles = same_sentence.tril(-1).sum(-1)[..., None] * self.frequencies
        waves = torch.stack([angles.sin(), angles.cos()], -1).flatten(2)
        x = functional.embedding(ids, self.embedding) * self.task["d_model"] ** 0.5 + waves
        return functional.dropout(x, self.task["dropout"]).to(self.dtype)

    @torch.compile(fullgraph=True, dynamic=False)
    def loss(self, y: Tensor, labels: Tensor) -> Tensor:
        logits = functional.linear(y, self.embedding).flatten(0, 1).float()
        return functional.cross_entropy(
            logits, labels.flatten(), ignore_index=self.task["pad_id"], label_smoothing=0.1
        )


class Trainer:
    """All batches have one shape. Nothing in a step waits for the device."""

    def __init__(self, task: Task) -> None:
        self.model = Transformer(task).to(DEVICE)
        self.optimizer = torch.optim.Adam(
            self.model.parameters(),
            1e-4,
            (0.9, 0.98),
            1e-9,
            fused=True,
            capturable=DEVICE == "cuda",
        )
        self.graph: torch.cuda.CUDAGraph | None = None

    def step_on_packed(self, *batch: Tensor) -> Tensor:
        if DEVICE != "cuda":
            return self._step(*batch)
        if self.graph is None:
            self._capture(batch)
        for place, field in zip(self.places, batch, strict=True):
            place.copy_(field)
        self.graph.replay()
        return self.last_loss.clone()

    def _step(self, *batch: Tensor) -> Tensor:
        dtype = self.model.dtype
        # A CUDA graph cannot hold autocast's cache of weights.
        with torch.autocast(DEVICE, dtype, enabled=dtype != torch.float32, cache_enabled=False):
            loss = self.model(*batch)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()

    def _capture(self, batch: tuple[Tensor, ...]) -> None:
        """Compiles on a side stream, as capturing demands, and then records one step."""
        self.places = [field.clone() for field in batch]
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                self._step(*self.places)
        torch.cuda.current_stream().wait_stream(side)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.last_loss = self._step(*self.places)
