"""Documents as word vectors, packed end to end so that nothing is padding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor


@dataclass
class Documents:
    """The vectors (n_tokens, d) of all tokens, each token's word, and each document's length.

    `pooled` holds each document's embedding, where that is not the mean of its vectors.
    """

    vectors: Tensor
    words: np.ndarray
    lengths: np.ndarray
    pooled: Tensor | None = None

    # Lengths stay on the host, so batches are numbered there.
    index_device = torch.device("cpu")

    @classmethod
    def pack(cls, vectors: Sequence[Tensor], words: Sequence[Sequence[str]]) -> Documents:
        """Join the documents' own vectors and words."""
        flat = np.array([word for document in words for word in document], dtype=object)
        return cls(torch.cat(list(vectors)), flat, np.array([len(own) for own in vectors]))

    def __len__(self) -> int:
        return len(self.lengths)

    def __call__(self, index: Tensor | np.ndarray) -> Documents:
        """Return the documents with these numbers."""
        rows = np.asarray(index)
        lengths, ends = self.lengths[rows], self.lengths.cumsum()[rows]
        tokens = np.arange(lengths.sum()) + np.repeat(ends - lengths.cumsum(), lengths)
        pooled = None if self.pooled is None else self.pooled[rows]
        return replace(self._of_tokens(tokens, lengths), pooled=pooled)

    def without(self, words: list[str]) -> Documents:
        """Return copies of a single document, each without the vectors of one of the words."""
        is_kept = self.words != np.array(words, dtype=object)[:, None]
        return self._of_tokens(is_kept.nonzero()[1], is_kept.sum(1))

    def _of_tokens(self, tokens: np.ndarray, lengths: np.ndarray) -> Documents:
        on_device = torch.as_tensor(tokens, device=self.vectors.device)
        return Documents(self.vectors.index_select(0, on_device), self.words[tokens], lengths)

    @property
    def owners(self) -> Tensor:
        """The number of each token's document."""
        owners = np.repeat(np.arange(len(self)), self.lengths)
        return torch.as_tensor(owners, device=self.vectors.device)

    def weighted_sum(self, weights: Tensor | None = None) -> Tensor:
        """Sum each document's vectors, with one weight per token; zero if it has none."""
        device = self.vectors.device
        return torch.nn.functional.embedding_bag(
            torch.arange(len(self.vectors), device=device),
            self.vectors,
            torch.as_tensor(self.lengths.cumsum() - self.lengths, device=device),
            mode="sum",
            per_sample_weights=weights,
        )

    def directions(self) -> Tensor:
        """Return each document's embedding, at unit length."""
        embeddings = self.weighted_sum() if self.pooled is None else self.pooled
        return torch.nn.functional.normalize(embeddings, dim=1)
