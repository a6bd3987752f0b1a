"""FR in PyTorch, with the layers of its published model: what the benchmark times ours against."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn
from torch.nn import functional

_HIDDEN_SIZE = 100


class FR(nn.Module):
    def __init__(self, vectors: np.ndarray) -> None:
        super().__init__()
        self.words = nn.Embedding.from_pretrained(torch.tensor(vectors), freeze=True)
        self.gru = nn.GRU(vectors.shape[1], _HIDDEN_SIZE, batch_first=True, bidirectional=True)
        self.norm, self.dropout = nn.LayerNorm(2 * _HIDDEN_SIZE), nn.Dropout(0.2)
        self.selector, self.head = nn.Linear(2 * _HIDDEN_SIZE, 2), nn.Linear(2 * _HIDDEN_SIZE, 2)

    def forward(self, tokens: torch.Tensor, valid: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        words = self.words(tokens) * valid[..., None]
        choice = self.selector(self.dropout(self.norm(self.gru(words)[0])))
        mask = functional.gumbel_softmax(choice, hard=True)[..., 1]
        states = self.norm(self.gru(words * mask[..., None])[0])
        pooled = states.masked_fill(valid[..., None] == 0, -1e6).max(dim=1).values
        task = functional.cross_entropy(self.head(self.dropout(pooled)), label)
        sparsity = ((mask * valid).sum() / valid.sum() - 0.2).abs()
        return 0.9 * task + 10 * sparsity + 10 * mask.diff().abs().mean()


def trainer(vectors: np.ndarray) -> Callable[[np.ndarray, np.ndarray, np.ndarray], torch.Tensor]:
    """A function that takes one step on tokens, valid and labels, and returns the loss."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = FR(vectors).to(device)
    adam = torch.optim.Adam([weights for weights in model.parameters() if weights.requires_grad], lr=1e-3)

    def step(tokens: np.ndarray, valid: np.ndarray, label: np.ndarray) -> torch.Tensor:
        adam.zero_grad()
        loss = model(*(torch.as_tensor(x, device=device) for x in (tokens, valid, label.astype(np.int64))))
        loss.backward()
        adam.step()
        return loss.detach()

    return step
