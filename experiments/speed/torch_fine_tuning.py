"""Fine-tuning with the `transformers` library: what the benchmark times our transformer against."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers
from torch import nn


def trainer(name: str, classes: int) -> Callable[[Any], torch.Tensor]:
    """One step on a batch of the default model's, and as that takes it: frozen embeddings and no dropout."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = transformers.AutoModel.from_pretrained(name, add_pooling_layer=False).to(device).eval()
    model.embeddings.requires_grad_(False)
    head = nn.Linear(model.config.hidden_size, classes).to(device)
    weights = [each for each in (*model.parameters(), *head.parameters()) if each.requires_grad]
    adam = torch.optim.AdamW(weights, lr=1e-5, fused=True)

    def step(batch: Any) -> torch.Tensor:
        rows = [
            torch.tensor(batch.rows.ids[batch.rows.passages == text]) for text in range(len(batch.labels))
        ]
        ids = nn.utils.rnn.pad_sequence(rows, batch_first=True).to(device)  # to the batch's longest
        real = (ids != 0).float()
        with torch.autocast("cuda", torch.bfloat16, enabled=device == "cuda"):  # as ours is on a GPU
            states = model(input_ids=ids, attention_mask=real).last_hidden_state.float()
        logits = head((states * real[..., None]).sum(dim=1) / real.sum(dim=1, keepdim=True))
        loss = nn.functional.cross_entropy(
            logits, torch.as_tensor(batch.labels[:, 0].astype(np.int64), device=device)
        )
        adam.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 5.0)
        adam.step()
        return loss.detach()

    return step
