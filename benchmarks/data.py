"""Load the benchmark data. docs/benchmarks.md describes the folder's layout."""

import argparse
import gzip
import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.preprocessing import normalize, scale

Task = tuple[str, np.ndarray, np.ndarray]
ImageSplits = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the options that all benchmarks share."""
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--data", type=Path, required=True, help="the data folder")
    options.add_argument(
        "--fashion",
        type=Path,
        default=Path("/usr/share/datasets/fashion-mnist"),
        help="the folder with Fashion-MNIST's four .gz files (default: Debian's)",
    )
    options.add_argument("--results", type=Path, default=Path(__file__).parent / "results")
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("--device", default="cpu")
    return options


def fashion_mnist(folder: Path) -> ImageSplits:
    """Return uint8 training images, their labels, test images and their labels."""

    def read(name: str, header: int) -> np.ndarray:
        content = gzip.decompress((folder / f"{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    return (
        read("train-images-idx3", 16).reshape(-1, 1, 28, 28),
        read("train-labels-idx1", 8),
        read("t10k-images-idx3", 16).reshape(-1, 1, 28, 28),
        read("t10k-labels-idx1", 8),
    )


def cifar10(data: Path) -> ImageSplits:
    """Return the same for CIFAR-10, whose class names sort in the usual order."""
    from PIL import Image

    table = pd.read_parquet(data / "images" / "cifar10.parquet")
    images = np.stack([np.asarray(Image.open(io.BytesIO(jpeg))) for jpeg in table.jpeg])
    images, labels = images.transpose(0, 3, 1, 2), pd.factorize(table.label, sort=True)[0]
    is_train = (table.split == "train").to_numpy()
    return images[is_train], labels[is_train], images[~is_train], labels[~is_train]


def texts(data: Path, name: str) -> pd.DataFrame:
    """Return one of the text collections."""
    return pd.read_csv(data / "text" / f"{name}.tsv.gz", sep="\t", keep_default_na=False)


def outlier_tables(data: Path) -> Iterator[Task]:
    """Yield the raw ADBench tables; y is True for an outlier."""
    for path in sorted((data / "tabular").glob("*.npz")):
        with np.load(path) as table:
            yield path.stem, table["X"].astype(float), table["y"] == 1


def binary_tasks(options: argparse.Namespace) -> Iterator[Task]:
    """Yield 19 shuffled two-class tasks of at most 3,000 rows, scaled for the peers."""
    X, y = load_breast_cancer(return_X_y=True)
    tasks = [("breast-cancer", scale(X), y)]
    digits, digit_labels = load_digits(return_X_y=True)
    _, _, clothes, clothes_labels = fashion_mnist(options.fashion)
    for name, pixels, labels, pairs in (
        ("digits", digits / 16, digit_labels, ["38", "17", "59"]),
        ("fashion", clothes.reshape(-1, 784) / 255, clothes_labels, ["06", "79", "23", "57"]),
    ):
        for pair in pairs:
            chosen = np.isin(labels, list(map(int, pair)))
            tasks.append((f"{name}-{pair}", pixels[chosen], labels[chosen] == int(pair[1])))
    for name, X, y in outlier_tables(options.data):
        if y.sum() >= 120 and y.mean() >= 0.09:
            tasks.append((name, scale(X), y))
    for path in sorted((options.data / "embeddings").glob("minilm-*.npz")):
        with np.load(path) as vectors:
            # Lengthened, or the default penalty would cripple the logistic base.
            tasks.append((path.stem, 5 * vectors["X"].astype(float), vectors["y"]))
    rng = np.random.default_rng(options.seed)
    for name, X, y in tasks:
        rows = rng.permutation(len(y))[:3000]
        yield name, X[rows], y[rows].astype(int)


@torch.no_grad()
def embeddings(encoder: str, texts: pd.Series, device: str, max_tokens: int = 256) -> np.ndarray:
    """Return the mean of each text's token vectors, at unit length."""
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(encoder)
    model = AutoModel.from_pretrained(encoder).to(device)
    by_length, sums = np.argsort(texts.str.len().to_numpy()), []
    for start in range(0, len(texts), 16):
        batch = list(texts.iloc[by_length[start : start + 16]])
        inputs = tokenizer(
            batch, padding=True, truncation=True, max_length=max_tokens, return_tensors="pt"
        ).to(device)
        sums.append((model(**inputs).last_hidden_state * inputs.attention_mask[..., None]).sum(1))
    return normalize(torch.cat(sums).cpu().numpy())[np.argsort(by_length)]
