"""The PyTorch peer's training loop."""

import batches
import torch
from pytorch_transformer import DEVICE, Trainer

task = batches.read_task()
trainer = Trainer(task)
batches.train(
    task, lambda *arrays: trainer.step_on_padded(*(torch.from_numpy(a).to(DEVICE) for a in arrays))
)
