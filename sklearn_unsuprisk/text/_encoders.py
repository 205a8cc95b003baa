"""Frozen encoders that turn texts into word vectors."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.utils.validation import check_array
from torch import Tensor

from sklearn_unsuprisk._saved.parts import PlainModule
from sklearn_unsuprisk.text._documents import Documents
from sklearn_unsuprisk.text._transformer import TransformerEncoder


class TableEncoder(PlainModule):
    """Looks up lower-cased words of three letters or more, and skips unknown ones."""

    table: Tensor

    def __init__(self, words: list[str], width: int, max_tokens: int | None) -> None:
        super().__init__(words=words, width=width, max_tokens=max_tokens)
        self.register_buffer("table", torch.zeros(len(words), width))
        self.row_of = {word: row for row, word in enumerate(words)}
        self.max_tokens = max_tokens

    def forward(self, texts: np.ndarray) -> Documents:
        """Return the texts' vectors."""
        split = CountVectorizer(token_pattern=r"[^\W\d_]{3,}").build_analyzer()
        words = [[w for w in split(text) if w in self.row_of][: self.max_tokens] for text in texts]
        return Documents.pack([self.table[[self.row_of[w] for w in own]] for own in words], words)

    def without(self, words: list[str], text: str, document: Documents) -> Documents:
        """Return the `document` of this text without each of the words in turn."""
        return document.without(words)


def load_encoder(
    source: str | Path | Mapping[str, Any],
    stop_words: Any,
    max_tokens: int | None,
    prefix: str | None,
) -> TableEncoder | TransformerEncoder:
    """Load a table from a mapping or a file, or a transformer by name or from a folder."""
    if isinstance(source, Mapping):
        table = pd.DataFrame(np.array(list(source.values()), dtype=np.float32), index=list(source))
    elif Path(source).is_file():
        table = pd.read_csv(
            source, sep=" ", header=None, index_col=0, quoting=csv.QUOTE_NONE, na_filter=False
        )
    else:
        return TransformerEncoder.load(str(source), max_tokens, prefix)
    table = table[~table.index.isin(list(stop_words))]
    vectors = check_array(table, dtype=np.float32, input_name="encoder")
    encoder = TableEncoder([str(word) for word in table.index], vectors.shape[1], max_tokens)
    encoder.table.copy_(torch.tensor(vectors))
    return encoder
