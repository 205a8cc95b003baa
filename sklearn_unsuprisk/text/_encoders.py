"""Frozen encoders that turn texts into word vectors."""

import csv
import json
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
from sklearn_unsuprisk._tokens import TokenizedTexts, import_transformers
from sklearn_unsuprisk.text._documents import Documents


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


class TransformerEncoder(PlainModule):
    """A transformer's last hidden states. It is saved whole, so loading needs no download."""

    def __init__(
        self, model: str, tokenizer: str, settings: dict[str, Any], max_tokens: int | None
    ) -> None:
        super().__init__(model=model, tokenizer=tokenizer, settings=settings, max_tokens=max_tokens)
        transformers = import_transformers()
        from tokenizers import Tokenizer

        config = transformers.AutoConfig.for_model(**json.loads(model))
        self.model = transformers.AutoModel.from_config(config).float().eval()
        self.tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=Tokenizer.from_str(tokenizer), **settings
        )
        self.max_tokens = max_tokens

    def forward(self, texts: np.ndarray) -> Documents:
        """Return the texts' vectors."""
        tokenized = TokenizedTexts(texts, self.tokenizer, self.model, self.max_tokens)
        vectors: dict[int, Tensor] = {}
        for rows, inputs in tokenized.by_length():
            states = self.model(**inputs).last_hidden_state.float()
            lengths = [len(tokenized.encoded["input_ids"][row]) for row in rows]
            vectors.update(
                zip(rows, states[inputs["attention_mask"] == 1].split(lengths), strict=True)
            )
        words = map(_words_of_tokens, texts, tokenized.encoded.encodings)
        return Documents.pack([vectors[row] for row in range(len(texts))], list(words))


def _words_of_tokens(text: str, encoding: Any) -> list[str]:
    """Return the whole word that each token is part of; "" for special tokens."""
    spans: dict[int | None, tuple[int, int]] = {}
    for word, (start, end) in zip(encoding.word_ids, encoding.offsets, strict=True):
        spans[word] = spans.get(word, (start, end))[0], end
    words = {word: text[start:end].strip().lower() for word, (start, end) in spans.items()}
    return ["" if word is None else words[word] for word in encoding.word_ids]


def load_encoder(
    source: str | Path | Mapping[str, Any], stop_words: Any, max_tokens: int | None
) -> TableEncoder | TransformerEncoder:
    """Load a table from a mapping or a file, or a transformer by name or from a folder."""
    if isinstance(source, Mapping):
        table = pd.DataFrame(np.array(list(source.values()), dtype=np.float32), index=list(source))
    elif Path(source).is_file():
        table = pd.read_csv(
            source, sep=" ", header=None, index_col=0, quoting=csv.QUOTE_NONE, na_filter=False
        )
    else:
        return _load_transformer(str(source), max_tokens)
    table = table[~table.index.isin(list(stop_words))]
    vectors = check_array(table, dtype=np.float32, input_name="encoder")
    encoder = TableEncoder([str(word) for word in table.index], vectors.shape[1], max_tokens)
    encoder.table.copy_(torch.tensor(vectors))
    return encoder


def _load_transformer(name: str, max_tokens: int | None) -> TransformerEncoder:
    transformers = import_transformers()
    model = transformers.AutoModel.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    settings = {
        "pad_token": tokenizer.pad_token or tokenizer.eos_token,
        "model_max_length": min(tokenizer.model_max_length, 2**20),
        "model_input_names": ["input_ids", "attention_mask"],
    }
    encoder = TransformerEncoder(
        model.config.to_json_string(use_diff=False),
        tokenizer.backend_tokenizer.to_str(),
        settings,
        max_tokens,
    )
    encoder.model.load_state_dict(model.state_dict())
    return encoder.eval()
