"""Find the tokenizer or the image processor that belongs to a Hugging Face classifier."""

import copy
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from sklearn.frozen import FrozenEstimator
from torch import nn

from sklearn_unsuprisk._tokens import import_transformers, padding_token


def takes_images(model: Any) -> bool:
    """Whether it is a transformers model that reads images."""
    return getattr(model, "main_input_name", None) == "pixel_values"


def preprocessor_of(estimator: Any, model: Any) -> Any:
    """Return a copy of a pipeline's preprocessor, or load the one saved beside a bare model.

    `model` is the private copy. A decoder with no padding token gets one, in both.
    """
    if isinstance(estimator, FrozenEstimator):
        return preprocessor_of(estimator.estimator, model)
    kind = "image_processor" if takes_images(model) else "tokenizer"
    preprocessor = copy.deepcopy(getattr(estimator, kind, None))
    if preprocessor is None:
        preprocessor = _load(model, kind)
    if kind == "tokenizer":
        preprocessor.pad_token = padding_token(preprocessor)
        if getattr(model.config, "pad_token_id", None) is None:
            model.config.pad_token_id = preprocessor.pad_token_id
        if is_decoder(model):  # it finds a text's end by this token, not by the attention mask
            preprocessor.pad_token_id = model.config.pad_token_id
    return preprocessor


def is_decoder(model: Any) -> bool:
    """Whether the classifier scores every token, and answers with the last one's logits."""
    return isinstance(getattr(model, "score", None), nn.Linear)


def _load(model: Any, kind: str) -> Any:
    """A model records no subfolder or revision, so all that it could be from have to agree."""
    transformers, found = import_transformers(), []
    for place in _possible_sources(model):
        with suppress(OSError, ValueError):  # nothing of the kind was saved there
            if kind == "image_processor":
                processor = transformers.AutoImageProcessor.from_pretrained(**place)
                found.append((processor, processor.to_dict()))
                continue
            tokenizer = transformers.AutoTokenizer.from_pretrained(**place)
            # With no files to read, transformers makes one that knows only special tokens.
            if len(tokenizer) > len(tokenizer.all_special_ids):
                found.append((tokenizer, (tokenizer.get_vocab(), tokenizer.tokenize("Café"))))
    if not found or any(behaviour != found[0][1] for _, behaviour in found):
        task = "image" if takes_images(model) else "text"
        raise ValueError(
            f"It is unclear which {kind} belongs to this model. Pass both, as "
            f"transformers.pipeline('{task}-classification', model=model, {kind}={kind})."
        )
    return found[0][0]


def _possible_sources(model: Any) -> Iterator[dict[str, str]]:
    """Yield each subfolder and downloaded revision, under the model's name, that fits it."""
    from huggingface_hub.constants import HF_HUB_CACHE

    if not (name := model.name_or_path):
        return
    snapshots = Path(HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "snapshots")
    for root in [Path(name)] if Path(name).is_dir() else sorted(snapshots.glob("*")):
        for path in sorted(root.rglob("config.json")):
            if not {".safetensors", ".bin"} & {file.suffix for file in path.parent.iterdir()}:
                continue
            saved = json.loads(path.read_text())
            if all(
                saved.get(key) == getattr(model.config, key, None)
                for key in ("model_type", "vocab_size")
            ):
                folder = path.parent.relative_to(root).parts
                yield {
                    "pretrained_model_name_or_path": name,
                    "subfolder": "/".join(folder),
                    "revision": root.name if root.parent == snapshots else "main",
                }
