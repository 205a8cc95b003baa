"""Untrained Hugging Face models of each kind, built from configs and saved to a folder."""

import json

import numpy as np
import torch
import transformers
from support import WORDS
from tokenizers import Tokenizer, models, pre_tokenizers, processors

VOCABULARY = ["<end>", "<unk>", "<pad>", "<cls>", "query", ":"]
VOCABULARY += [word for words in WORDS.values() for word in words]
LAYERS = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
# Each text model's config, and the special tokens that its tokenizer adds.
TEXT_MODELS = {
    "bert": ({"hidden_size": 32, "pad_token_id": 2, **LAYERS}, "<cls> $A <end>"),
    "gpt2": ({"n_embd": 32, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}, None),
    "llama": ({"hidden_size": 32, "bos_token_id": 0, "eos_token_id": 0, **LAYERS}, None),
    "xlnet": ({"d_model": 32, "n_layer": 1, "n_head": 2, "d_inner": 32}, "$A <end> <cls>"),
    "t5": ({"d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 1, "num_heads": 2}, "$A <end>"),
}
IMAGE_MODELS = {
    "dinov2": {"hidden_size": 16, "image_size": 16, "patch_size": 4, "num_attention_heads": 2},
    "vit": {"hidden_size": 16, "image_size": 16, "patch_size": 4, **LAYERS},
    "resnet": {"embedding_size": 8, "hidden_sizes": [16], "depths": [1]},
}


def build(auto_class, kind, **settings):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return auto_class.from_config(transformers.AutoConfig.for_model(kind, **settings)).eval()


def word_tokenizer(template, vocabulary=VOCABULARY):
    """Without a template it is a decoder's: it adds no tokens, and has none to pad with."""
    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(vocabulary)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    if template:
        special = [(token, vocabulary.index(token)) for token in ("<cls>", "<end>")]
        words.post_processor = processors.TemplateProcessing(template, special_tokens=special)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token="<end>", pad_token="<pad>" if template else None
    )


def save_text_model(folder, kind, auto_class=transformers.AutoModel, **settings):
    config, template = TEXT_MODELS[kind]
    model = build(auto_class, kind, vocab_size=len(VOCABULARY), **config, **settings)
    model.save_pretrained(folder)
    word_tokenizer(template).save_pretrained(folder)
    return str(folder)


def save_image_model(folder, kind, auto_class=transformers.AutoModel, **settings):
    build(auto_class, kind, **IMAGE_MODELS[kind], **settings).save_pretrained(folder)
    save_image_processor(folder)
    return str(folder)


def save_image_processor(folder):
    settings = {"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}
    settings |= {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))


def pictures(colour, n, seed=0, shape=(16, 16)):
    """Noisy images in which one of the three channels is brighter."""
    pixels = np.random.default_rng(seed).integers(0, 150, size=(n, *shape, 3), dtype=np.uint8)
    pixels[..., ["red", "green", "blue"].index(colour)] += 100
    return pixels
