"""A frozen transformer as a text encoder, with the prefix and pooling that it was made for."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_unsuprisk._extras import import_extra
from sklearn_unsuprisk._saved.parts import PlainModule
from sklearn_unsuprisk._tokens import TokenizedTexts, import_transformers, padding_token
from sklearn_unsuprisk.text._documents import Documents


class TransformerEncoder(PlainModule):
    """A transformer's last hidden states. It is saved whole, so loading needs no download.

    `pooling` lists the sentence-transformers layers that make an embedding of the states, by
    name and settings. It is empty where their mean is the embedding.
    """

    def __init__(
        self,
        model: str,
        tokenizer: str,
        settings: dict[str, Any],
        max_tokens: int | None,
        prefix: str = "",
        pooling: Sequence[Any] = (),
        architecture: str | None = None,
    ) -> None:
        super().__init__(
            model=model,
            tokenizer=tokenizer,
            settings=settings,
            max_tokens=max_tokens,
            prefix=prefix,
            pooling=list(pooling),
            architecture=architecture,
        )
        transformers = import_transformers()
        from tokenizers import Tokenizer

        build = transformers.AutoModel.from_config
        if architecture:
            build = getattr(transformers, architecture)
        self.model = build(transformers.AutoConfig.for_model(**json.loads(model))).float().eval()
        self.tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=Tokenizer.from_str(tokenizer), **settings
        )
        self.pooling = nn.Sequential(*(_pooling_layer(*layer) for layer in pooling))
        self.max_tokens, self.prefix = max_tokens, prefix

    @classmethod
    def load(cls, name: str, max_tokens: int | None, prefix: str | None) -> TransformerEncoder:
        """Load a model by name or from a folder. A `prefix` of None is the model's own."""
        library = import_extra("sentence_transformers", "text")
        source = library.SentenceTransformer(name, device="cpu")
        model, tokenizer, layers = source.transformers_model, source.tokenizer, list(source)[1:]
        if prefix is None:
            prefix = source.prompts.get(source.default_prompt_name, "")
        layers = [layer for layer in layers if type(layer).__name__ != "Normalize"]
        if len(layers) == 1 and layers[0].pooling_mode == "mean" and layers[0].include_prompt:
            layers = []
        self = cls(
            model.config.to_json_string(use_diff=False),
            tokenizer.backend_tokenizer.to_str(),
            {
                "pad_token": padding_token(tokenizer),
                "model_max_length": min(tokenizer.model_max_length, 2**20),
                "model_input_names": ["input_ids", "attention_mask"],
            },
            max_tokens,
            prefix,
            [[type(layer).__name__, layer.get_config_dict()] for layer in layers],
            type(model).__name__,
        )
        self.model.load_state_dict(model.state_dict())
        self.pooling.load_state_dict(nn.Sequential(*layers).state_dict())
        return self.eval()

    def forward(self, texts: np.ndarray) -> Documents:
        """Return the texts' vectors."""
        tokenized = self._tokenize(texts)
        words = list(map(self._words_of_tokens, texts, tokenized.encoded.encodings, strict=True))
        vectors: dict[int, Tensor] = {}
        pooled: dict[int, Tensor] = {}
        for rows, inputs in tokenized.by_length():
            states = self.model(**inputs).last_hidden_state.float()
            lengths = [len(words[row]) for row in rows]
            vectors.update(
                zip(rows, states[inputs["attention_mask"] == 1].split(lengths), strict=True)
            )
            if self.pooling:
                pooled.update(zip(rows, self._pool(states, inputs), strict=True))
        documents = Documents.pack([vectors[row] for row in range(len(texts))], words)
        if not self.pooling:
            return documents
        return replace(documents, pooled=torch.stack([pooled[row] for row in range(len(texts))]))

    def without(self, words: list[str], text: str, document: Documents) -> Documents:
        """Return the `document` of this text without each of the words in turn."""
        if not self.pooling:
            return document.without(words)
        # A single token may carry the whole embedding, so the model has to read each text anew.
        offsets = self._tokenize([text]).encoded.encodings[0].offsets
        owners = np.full(len(self.prefix + text), "", dtype=object)
        for word, (start, end) in zip(document.words, offsets, strict=False):
            owners[start:end] = word
        letters, owners = np.array(list(text), dtype=object), owners[len(self.prefix) :]
        return self(np.array(["".join(letters[owners != word]) for word in words], dtype=object))

    def _tokenize(self, texts: Sequence[str] | np.ndarray) -> TokenizedTexts:
        prefixed = [self.prefix + text for text in texts]
        return TokenizedTexts(prefixed, self.tokenizer, self.model, self.max_tokens)

    def _pool(self, states: Tensor, inputs: dict[str, Tensor]) -> Tensor:
        features: dict[str, Any] = {**inputs, "token_embeddings": states}
        if self.prefix:
            is_special = self.tokenizer(self.prefix).encodings[0].special_tokens_mask
            features["prompt_length"] = len(is_special) - is_special[-1]
        return self.pooling(features)["sentence_embedding"].float()

    def _words_of_tokens(self, text: str, encoding: Any) -> list[str]:
        """Return the whole word that each token is part of; "" for special and prefix tokens."""
        spans: dict[int | None, tuple[int, int]] = {}
        for word, (start, end) in zip(encoding.word_ids, encoding.offsets, strict=True):
            spans[word] = spans.get(word, (start, end))[0], end
        text = " " * len(self.prefix) + text
        words = {word: text[start:end].strip().lower() for word, (start, end) in spans.items()}
        return ["" if word is None else words[word] for word in encoding.word_ids] or [""]


def _pooling_layer(name: str, settings: dict[str, Any]) -> nn.Module:
    layers = import_extra("sentence_transformers.sentence_transformer.modules", "text")
    if activation := settings.get("activation_function"):
        settings = {**settings, "activation_function": getattr(nn, activation.split(".")[-1])()}
    return getattr(layers, name)(**settings)
