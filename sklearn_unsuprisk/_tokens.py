"""Check raw texts, and tokenise them for a transformer."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_unsuprisk._validation import Rows

_TOKENS_PER_BATCH = 2048
_LONGEST_INPUT = 512


def import_transformers() -> ModuleType:
    """Import transformers, or say how to install it."""
    try:
        import transformers
    except ImportError as error:
        raise ImportError(
            'Transformers need the `text` extra. In a clone, run: pip install ".[text]"'
        ) from error
    return transformers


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


class TokenizedTexts:
    """Texts cut to what the model accepts, and padded a batch at a time."""

    index_device = torch.device("cpu")

    def __init__(self, X: Rows, tokenizer: Any, model: Any, max_tokens: int | None = None) -> None:
        positions = getattr(model.config, "max_position_embeddings", _LONGEST_INPUT)
        limit = min(tokenizer.model_max_length, positions, max_tokens or positions)
        columns = check_texts(X, allow_pairs=True).T.tolist()
        self.encoded = tokenizer(*columns, truncation=True, max_length=limit)
        self.tokenizer, self.device = tokenizer, model.device

    def __call__(self, index: Tensor | np.ndarray) -> dict[str, Tensor]:
        chosen = {key: [values[i] for i in index.tolist()] for key, values in self.encoded.items()}
        padded = self.tokenizer.pad(chosen)
        return {key: torch.tensor(values, device=self.device) for key, values in padded.items()}

    def by_length(self) -> Iterator[tuple[np.ndarray, dict[str, Tensor]]]:
        """Yield row numbers and inputs, longest first, so that little is padding."""
        lengths = np.array([len(ids) for ids in self.encoded["input_ids"]])
        order, start = np.argsort(-lengths, kind="stable"), 0
        budget = _TOKENS_PER_BATCH * (16 if self.device.type == "cuda" else 1)
        while start < len(order):
            rows = order[start : start + max(budget // max(lengths[order[start]], 1), 1)]
            yield rows, self(rows)
            start += len(rows)
