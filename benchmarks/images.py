"""`ImageEncoder` and the detector on a sample of CIFAR-10, against peers on the same vectors.

models    compare pretrained models, on training images alone
detector  each class in turn is normal, in three settings

Vectors are kept in --results, so each image is encoded once.
"""

import data
import numpy as np
import pandas as pd
from report import show
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

from sklearn_unsuprisk import D3REOutlierDetector, ImageEncoder

MODELS = ["facebook/dinov2-small", "microsoft/resnet-50", "microsoft/resnet-18"]
N_NEIGHBOURS = 5


def vectors(model: str, n_train: int, n_test: int) -> dict[str, np.ndarray]:
    """Return X, label and split for so many images of each class."""
    name = f"cifar10-{model.split('/')[-1]}-{options.size}-{n_train}-{n_test}.npz"
    if not (path := options.results / name).exists():
        table = pd.read_parquet(options.data / "images" / "cifar10.parquet")
        table = table.sample(frac=1, random_state=0)
        place = table.groupby(["split", "label"]).cumcount()
        table = table[place < table.split.map({"train": n_train, "test": n_test})]
        encoder = ImageEncoder(model, image_size=options.size, device=options.device, verbose=1)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(
            path,
            X=encoder.fit_transform(table.jpeg),
            label=pd.factorize(table.label, sort=True)[0],
            split=table.split.to_numpy(dtype=str),
        )
    return dict(np.load(path))


def cosine_knn(normal: np.ndarray, X: np.ndarray | None = None) -> np.ndarray:
    """Return minus the mean distance to the nearest normal rows; without X, their own."""
    index = NearestNeighbors(n_neighbors=N_NEIGHBOURS, metric="cosine").fit(normal)
    return -index.kneighbors(X)[0].mean(1)


def rate_model(model: str) -> float:
    """Return the mean AUROC of cosine k-NN, from one half of 600 images to the other."""
    sample = vectors(model, 60, 0)
    X, label = sample["X"], sample["label"]
    aurocs = [
        roc_auc_score(label[1::2] == c, cosine_knn(X[::2][label[::2] == c], X[1::2]))
        for c in range(10)
    ]
    return float(np.mean(aurocs))


def settings(sample: dict[str, np.ndarray], normal_class: int) -> dict[tuple[str, str], float]:
    """Return each method's AUROC on the test images, in each setting."""
    X, is_train = sample["X"], sample["split"] == "train"
    is_normal = sample["label"] == normal_class
    clean, test = X[is_train & is_normal], X[~is_train]
    rng = np.random.default_rng(options.seed)
    dirty = np.r_[clean, rng.choice(X[is_train & ~is_normal], len(clean) // 19, replace=False)]
    both, is_known = np.r_[clean, test], np.arange(len(clean) + len(test)) < len(clean)

    def detect(rows: np.ndarray, known: np.ndarray | None) -> np.ndarray:
        detector = D3REOutlierDetector(device=options.device, random_state=options.seed)
        return detector.fit(rows, known_inlier=known).score_samples(test)

    logistic = LogisticRegression(class_weight="balanced").fit(both, is_known)
    scores = {
        ("nothing known", "detector"): detect(dirty, None),
        ("nothing known", "cosine k-NN"): cosine_knn(dirty, test),
        ("clean rows", "detector"): detect(clean, np.ones(len(clean), dtype=bool)),
        ("clean rows", "cosine k-NN"): cosine_knn(clean, test),
        ("known and unlabeled", "detector"): detect(both, is_known),
        ("known and unlabeled", "cosine k-NN"): cosine_knn(clean, test),
        ("known and unlabeled", "logistic"): logistic.decision_function(test),
    }
    return {key: roc_auc_score(is_normal[~is_train], values) for key, values in scores.items()}


parser = data.parser(__doc__)
parser.add_argument("table", choices=["models", "detector"])
parser.add_argument("--size", type=int, default=140, help="the side that images are enlarged to")
parser.add_argument("--train", type=int, default=400, help="training images of each class")
parser.add_argument("--test", type=int, default=150, help="test images of each class")
options = parser.parse_args()

if options.table == "models":
    show("Cosine k-NN", pd.Series({model: rate_model(model) for model in MODELS}))
else:
    sample = vectors(ImageEncoder().model, options.train, options.test)
    table = pd.DataFrame({c: settings(sample, c) for c in range(10)})
    show("AUROC by normal class", table.assign(mean=table.mean(axis=1)))
