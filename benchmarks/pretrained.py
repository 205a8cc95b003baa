"""Post-tune a trained network on a real shift, given the new shares or 50 random labels.

reviews  DistilBERT, fine-tuned on film reviews, meets four kinds of Amazon product review
images   a small convolutional network for Fashion-MNIST meets blurred and noisy images

Each method is tuned on one half of the new rows and tested on the other. The network's last
layer is tuned on its stored inputs, so that the layers below run once per row.
"""

from collections.abc import Iterator

import data
import numpy as np
import pandas as pd
import torch
from report import show
from scipy.ndimage import gaussian_filter
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from torch import nn

from sklearn_unsuprisk import PostTunedClassifier

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
N_LABELS = 50

# A shift's name, the network's last layer, that layer's inputs, and the true classes.
Shift = tuple[str, nn.Linear, np.ndarray, np.ndarray]


@torch.no_grad()
def reviews() -> Iterator[Shift]:
    """Yield 500 reviews of each kind of product, cut after 64 tokens."""
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = AutoModelForSequenceClassification.from_pretrained(SENTIMENT).to(options.device)
    tokenizer = AutoTokenizer.from_pretrained(SENTIMENT)
    layer, model.classifier = model.classifier.cpu(), nn.Identity()
    for domain, table in data.texts(options.data, "amazon").groupby("domain"):
        table = table.drop_duplicates("text").sample(500, random_state=0)
        if not (path := options.results / f"amazon-{domain}-features.npy").exists():
            inputs = tokenizer(
                list(table.text), truncation=True, max_length=64, padding=True, return_tensors="pt"
            ).to(options.device)
            batches = zip(inputs.input_ids.split(32), inputs.attention_mask.split(32), strict=True)
            np.save(path, torch.cat([model(*batch).logits for batch in batches]).cpu().numpy())
        yield domain, layer, np.load(path), table.label.to_numpy()


def train_network(pixels: np.ndarray, labels: np.ndarray) -> nn.Sequential:
    """Train for two epochs with plain torch."""
    torch.manual_seed(0)
    stages = [
        nn.Sequential(
            nn.Conv2d(*channels, 3), nn.BatchNorm2d(channels[1]), nn.ReLU(), nn.MaxPool2d(2)
        )
        for channels in [(1, 16), (16, 32)]
    ]
    network = nn.Sequential(
        *stages, nn.Flatten(), nn.Linear(800, 128), nn.ReLU(), nn.Linear(128, 10)
    )
    if not (path := options.results / "fashion-network.pt").exists():
        optimizer = torch.optim.Adam(network.parameters(), 2e-3)
        X, y = torch.tensor(pixels / 255, dtype=torch.float32), torch.tensor(labels).long()
        for rows in torch.cat([torch.randperm(len(X)) for _ in range(2)]).split(128):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(X[rows]), y[rows]).backward()
            optimizer.step()
        torch.save(network.state_dict(), path)
    network.load_state_dict(torch.load(path))
    return network.eval()


def images() -> Iterator[Shift]:
    """Yield 4,000 test images, as they are and under each kind of damage."""
    X_train, y_train, X_test, y_test = data.fashion_mnist(options.fashion)
    network, clean = train_network(X_train, y_train), X_test[:4000] / 255
    noise = np.random.default_rng(0).normal(size=clean.shape)
    damaged = {"no shift": clean}
    damaged |= {f"blur {s}": gaussian_filter(clean, s, axes=(2, 3)) for s in (1.0, 1.5)}
    damaged |= {f"noise {s}": (clean + s * noise).clip(0, 1) for s in (0.1, 0.2)}
    for name, pixels in damaged.items():
        with torch.no_grad():
            features = network[:-1](torch.tensor(pixels, dtype=torch.float32)).numpy()
        yield name, network[-1], features, y_test[:4000].astype(int)


def matched_offsets(logits: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return an offset a class, with which the predicted classes have these shares."""
    offsets = np.zeros(len(shares))
    for temperature in np.geomspace(logits.std(), 0.01, 500):
        predicted = softmax((logits + offsets) / temperature, axis=1).mean(0)
        offsets += temperature * np.log(shares / (predicted + 1e-12)).clip(-3, 3)
    return offsets


def accuracies(layer: nn.Linear, X: np.ndarray, y: np.ndarray, seed: int) -> dict[str, float]:
    """Return each method's accuracy, for one split of the rows."""
    tuning, test = np.array_split(np.random.default_rng(seed).permutation(len(y)), 2)
    logits = layer(torch.tensor(X)).detach().numpy()
    shares, labeled = np.bincount(y[tuning]) / len(tuning), tuning[:N_LABELS]
    counts = np.bincount(y[labeled], minlength=len(shares)) + 1

    def offset_to(shares: np.ndarray) -> np.ndarray:
        return (logits[test] + matched_offsets(logits[tuning], shares)).argmax(1)

    def post_tuned(p0: list[float] | None, labels: np.ndarray | None, **params: str) -> np.ndarray:
        model = PostTunedClassifier(layer, p0=p0, unlabeled_label=-1, random_state=seed, **params)
        return model.fit(X[tuning], labels).predict(X[test])

    few = np.where(np.isin(tuning, labeled), y[tuning], -1)
    predictions = {
        "untouched": logits[test].argmax(1),
        "shares: offsets": offset_to(shares),
        "shares: post-tuned": post_tuned(list(shares), None),
        "labels: offsets": offset_to(counts / counts.sum()),
        "labels: new layer": LogisticRegression(max_iter=1000)
        .fit(X[labeled], y[labeled])
        .predict(X[test]),
        "labels: post-tuned": post_tuned(None, few),
        "labels: told random": post_tuned(None, few, label_sampling="random"),
    }
    return {method: np.mean(predicted == y[test]) for method, predicted in predictions.items()}


parser = data.parser(__doc__)
parser.add_argument("shifts", choices=["reviews", "images"])
parser.add_argument("--splits", type=int, default=5)
options = parser.parse_args()
options.results.mkdir(parents=True, exist_ok=True)

seeds = range(options.seed, options.seed + options.splits)
shifts = list(reviews() if options.shifts == "reviews" else images())
results = pd.DataFrame(
    {(name, seed): accuracies(*shift, seed) for name, *shift in shifts for seed in seeds}
).T
table = results.groupby(level=0, sort=False).mean()
table.loc["mean"] = table.mean()
table.loc["its standard error"] = results.groupby(level=1).mean().sem()
show("Accuracy", table)
