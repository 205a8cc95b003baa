"""The D3RE poster's table: one class is normal, and the whole test set is unlabeled.

"ours" is the poster's figure, on the unlabeled rows that were trained on. "fresh" is on
training-set images that were not: 6,000 of the other classes and, since the poster trains
on all of the normal class, 300 of those that are set aside here. Finished runs are kept
in --results, so the script can be stopped and started again.
"""

from functools import partial
from time import perf_counter
from typing import Any

import data
import numpy as np
import pandas as pd
import torch
from ablation import fit_and_ablate
from report import resumable, show
from sklearn.metrics import roc_auc_score
from skorch.callbacks import LRScheduler

from sklearn_unsuprisk import D3REOutlierDetector
from sklearn_unsuprisk.networks import LeNet, WideResNet

PUBLISHED = {
    "ulsif-nn": {"loss": "lsif", "correction": None},
    "nnbd-lsif": {"loss": "lsif"},
    "nnbd-pu": {"loss": "pu"},
}
# The poster's best column, nnBD-PU with LeNet.
POSTER = {
    "fashion": [0.985, 1.000, 0.980, 0.992, 0.983, 0.999, 0.958, 0.998, 0.999, 0.999],
    "cifar10": [0.943, 0.968, 0.878, 0.856, 0.909, 0.906, 0.958, 0.948, 0.965, 0.955],
}
BACKBONE = "microsoft/resnet-50"


def published_settings(method: str, network: str, shape: tuple[int, ...]) -> dict[str, Any]:
    """Return the arguments that give one of the poster's columns."""
    channels = (16, 32) if shape[0] == 1 else (32, 64, 128)
    module = (
        partial(LeNet, shape, channels) if network == "lenet" else partial(WideResNet, shape[0])
    )
    return PUBLISHED[method] | {
        "module": module,
        "upper_bound": 3.0,
        "blend": False,
        "n_folds": 1,
        "optimizer": torch.optim.Adam,
        "lr": 1e-4,
        "max_epochs": options.epochs,
        "batch_size": 128,
        "callbacks": [LRScheduler("MultiStepLR", milestones=[50], gamma=0.1)],
    }


@torch.no_grad()
def backbone_features(images: np.ndarray, split: str) -> np.ndarray:
    """Return the pooled third stage of a pretrained ResNet, on images enlarged to 64 x 64."""
    from transformers import AutoModel

    path = options.results / f"{options.dataset}-{split}-features.npy"
    if not path.exists():
        model = AutoModel.from_pretrained(BACKBONE).to(options.device).eval()
        model.encoder.stages = model.encoder.stages[:3]
        model.to(torch.bfloat16, memory_format=torch.channels_last)
        mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        parts = []
        for batch in torch.tensor(images).split(128):
            pixels = (
                torch.nn.functional.interpolate(batch / 255, 64, mode="bilinear") - mean
            ) / std
            output = model(pixels.to(options.device, torch.bfloat16)).pooler_output
            parts.append(output.flatten(1).float().cpu())
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, torch.cat(parts).numpy())
    return np.load(path)


def run(method: str, label: int) -> dict[str, float]:
    """Train on one normal class."""
    normal = X_train[y_train == label]
    known, fresh = normal[300:], np.r_[normal[:300], X_train[y_train != label][::7][:6000]]
    settings = (
        published_settings(method, options.network, known.shape[1:]) if method in PUBLISHED else {}
    )
    detector = D3REOutlierDetector(
        **settings,
        mixed_precision=options.mixed_precision,
        device=options.device,
        random_state=options.seed,
    )
    X = np.r_[known, X_test]
    is_known, start = np.arange(len(X)) < len(known), perf_counter()
    if method in PUBLISHED:
        scores = {"ours": detector.fit(X, known_inlier=is_known).score_samples(X_test)}
    else:
        scores = fit_and_ablate(detector, X, X_test, known_inlier=is_known)
    seconds = perf_counter() - start
    return {
        **{name: roc_auc_score(y_test == label, values) for name, values in scores.items()},
        "fresh": roc_auc_score(np.arange(len(fresh)) < 300, detector.score_samples(fresh)),
        "seconds": seconds,
    }


parser = data.parser(__doc__)
parser.add_argument("dataset", choices=POSTER)
parser.add_argument("--methods", nargs="+", default=["default"], choices=["default", *PUBLISHED])
parser.add_argument(
    "--network", choices=["lenet", "wrn"], default="lenet", help="of the published methods"
)
parser.add_argument("--epochs", type=int, default=150, help="of the published methods")
parser.add_argument("--classes", nargs="+", type=int, default=range(10))
parser.add_argument("--backbone", action="store_true", help=f"use features of {BACKBONE}")
parser.add_argument("--mixed-precision", action="store_true")
options = parser.parse_args()

X_train, y_train, X_test, y_test = (
    data.fashion_mnist(options.fashion)
    if options.dataset == "fashion"
    else data.cifar10(options.data)
)
if options.backbone:
    X_train, X_test = backbone_features(X_train, "train"), backbone_features(X_test, "test")
for method in options.methods:
    variant = f"{method}-{options.network}-{options.epochs}" if method in PUBLISHED else method
    name = f"{options.dataset}-{variant}{'-backbone' * options.backbone}-seed{options.seed}"
    table = pd.DataFrame(
        {
            c: resumable(options.results / f"{name}-{c}.json", run, method, c)
            for c in options.classes
        }
    ).T
    table["poster"] = [POSTER[options.dataset][c] for c in options.classes]
    table.loc["mean"] = table.mean()
    show(name, table)
