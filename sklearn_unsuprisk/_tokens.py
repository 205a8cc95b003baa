"""Check raw texts, and tokenise them for a transformer."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_unsuprisk._extras import import_extra
from sklearn_unsuprisk._validation import Rows

# This bounds the memory of a forward pass.
_TOKENS_PER_BATCH = 2048
# The length that such models were pretrained on.
_LONGEST_INPUT = 512


def import_transformers() -> ModuleType:
    """Import transformers, or say how to install it."""
    return import_extra("transformers", "text")


def check_texts(X: Rows, allow_pairs: bool = False) -> np.ndarray:
    """Return the strings in X as an object array of shape (n, 1), or (n, 2) for pairs."""
    texts = np.asarray(X, dtype=object)
    expected = "a list of strings" + (" or of pairs of strings" if allow_pairs else "")
    if texts.ndim == 1:
        texts = texts[:, None]
    if texts.ndim != 2 or not 1 <= texts.shape[1] <= 1 + allow_pairs or not len(texts):
        raise ValueError(f"X must be {expected}, with at least one; got shape {texts.shape}.")
    for position, text in enumerate(texts.flat):
        if not isinstance(text, str):
            raise ValueError(
                f"X must be {expected}, but row {position // texts.shape[1]} holds "
                f"{text!r:.40}. Replace missing texts with ''."
            )
    return texts


def padding_token(tokenizer: Any) -> str:
    """Return the tokenizer's own or, for a decoder with none, one that doesn't end a text."""
    return tokenizer.pad_token or tokenizer.bos_token or tokenizer.eos_token


class TokenizedTexts:
    """Texts cut to what the model accepts, and padded a batch at a time."""

    index_device = torch.device("cpu")

    def __init__(self, X: Rows, tokenizer: Any, model: Any, max_tokens: int | None = None) -> None:
        positions = getattr(model.config, "max_position_embeddings", -1)
        if positions < 0:  # relative positions, as in T5 and XLNet, set no limit
            positions = _LONGEST_INPUT
        limit = min(tokenizer.model_max_length, positions, max_tokens or positions)
        columns = check_texts(X, allow_pairs=True).T.tolist()
        self.encoded = tokenizer(*columns, truncation=True, max_length=limit)
        for row, ids in enumerate(self.encoded["input_ids"]):
            if not ids:  # a decoder's tokenizer adds nothing to an empty text
                for key, values in self.encoded.items():
                    values[row] = [{"input_ids": tokenizer.pad_token_id}.get(key, 1)]
        # XLNet reads the last position. Other models number positions from the left.
        self.side = "left" if getattr(model.config, "summary_type", "") == "last" else "right"
        self.tokenizer, self.device = tokenizer, model.device

    def __call__(self, index: Tensor | np.ndarray) -> dict[str, Tensor]:
        chosen = {key: [values[i] for i in index.tolist()] for key, values in self.encoded.items()}
        padded = self.tokenizer.pad(chosen, padding_side=self.side)
        return {key: torch.tensor(values, device=self.device) for key, values in padded.items()}

    def by_length(self) -> Iterator[tuple[np.ndarray, dict[str, Tensor]]]:
        """Yield row numbers and inputs, longest first, so that little is padding."""
        lengths = np.array([len(ids) for ids in self.encoded["input_ids"]])
        order, start = np.argsort(-lengths, kind="stable"), 0
        budget = _TOKENS_PER_BATCH * (16 if self.device.type == "cuda" else 1)
        while start < len(order):
            rows = order[start : start + max(budget // max(int(lengths[order[start]]), 1), 1)]
            yield rows, self(rows)
            start += len(rows)
