"""Table IV and Figure 4 of the post-tuning paper: text anomalies in Reuters-21578.

published  CVDD on GloVe, before and after post-tuning, for 3, 5 and 10 heads
default    the default detector, on normal texts alone
unlabeled  the same, with half of them known and the rest unlabeled among anomalies
small      the default detector on every other topic with 20 training and 8 test articles
reviews    a plain fit on 475 kitchen reviews with 25 book reviews among them

Finished runs are kept in --results, so the script can be stopped and started again.
"""

from collections.abc import Callable
from functools import partial

import data
import numpy as np
import pandas as pd
import torch
from ablation import remember_encodings
from report import resumable, show
from sklearn.metrics import roc_auc_score
from skorch import NeuralNet
from skorch.callbacks import Callback

from sklearn_unsuprisk import CVDDOutlierDetector
from sklearn_unsuprisk.metrics import unsupervised_risk

TOPICS = ["earn", "acq", "crude", "trade", "money-fx", "interest", "ship"]
# AUROC in percent, before and after post-tuning, by number of heads.
PAPER = {
    3: ([93.9, 90.1, 89.7, 97.9, 81.9, 92.4, 96.8], [96.1, 92.2, 92.2, 98.2, 89.5, 94.2, 98.8]),
    5: ([92.7, 88.6, 92.5, 98.1, 78.0, 92.1, 92.8], [95.1, 92.7, 96.2, 98.1, 91.3, 95.5, 98.7]),
    10: ([88.2, 91.5, 96.4, 99.6, 83.1, 97.2, 96.1], [96.5, 94.2, 98.1, 99.4, 81.1, 98.4, 97.0]),
}
PAPER_GRID = [0.1, 0.2, 0.3, 0.4, 0.5]


def split(topic: str) -> tuple[list[str], list[str]]:
    """Return a topic's training texts, and the other topics' in random order."""
    others = train[train.label != topic].sample(frac=1, random_state=options.seed)
    return list(train.text[train.label == topic]), list(others.text)


class Restore(Callback):
    """Ends training with the given weights, so that each p0 post-tunes the same network."""

    def __init__(self, weights: dict[str, torch.Tensor]) -> None:
        self.weights = weights

    def on_train_end(self, net: NeuralNet, **_: object) -> None:
        net.module_.load_state_dict(self.weights)


def published(topic: str, n_heads: int) -> dict[str, float]:
    """Train CVDD once, then post-tune it for each p0."""
    normal, others = split(topic)
    development = normal + others[: len(normal) // 2]
    new = partial(
        CVDDOutlierDetector,
        glove,
        n_heads=n_heads,
        strategy="published",
        stop_words=stop_words,
        max_tokens=None,
        max_samples=len(development) + 100,
        device=options.device,
        random_state=options.seed,
    )
    trained = new().fit(normal)
    tuner = partial(new, max_epochs=1, callbacks=[Restore(trained.net_.module_.state_dict())])

    def auroc(detector: CVDDOutlierDetector) -> float:
        return 100 * detector.score(test.text, test.label != topic)

    sweep = PAPER_GRID + [0.7, 0.9] * (n_heads == 3)
    tuned = {p0: tuner(p0=p0).fit(normal) for p0 in sweep}
    chosen = min(
        PAPER_GRID, key=lambda p0: unsupervised_risk(-tuned[p0].score_samples(development), p0)
    )
    is_known = np.repeat([True, False], [len(normal), len(development)])
    return {
        "cvdd": auroc(trained),
        "post-tuned": auroc(tuned[chosen]),
        "chosen p0": chosen,
        "tuned on mixed": auroc(tuner(p0=2 / 3).fit(normal + development, known_inlier=is_known)),
    } | {f"p0={p0}": auroc(tuned[p0]) for p0 in sweep}


def default(topic: str) -> dict[str, float]:
    """Fit on the normal texts alone.

    The test articles are later than the training ones. To tell drift from a fault in the
    threshold, a second fit is on a random sample of both, and is tested on the rest.
    """
    normal = split(topic)[0]
    margins = new_detector().fit(normal).decision_function(test.text)
    is_normal = (test.label == topic).to_numpy()
    dealt = reuters.text[reuters.label == topic].sample(frac=1, random_state=options.seed)
    flags = new_detector().fit(dealt[: len(normal)]).predict(dealt[len(normal) :])
    return {
        "auroc": 100 * roc_auc_score(is_normal, margins),
        "anomalies flagged": np.mean(margins[~is_normal] < 0),
        "false alarms": np.mean(margins[is_normal] < 0),
        "false alarms, random split": np.mean(flags == -1),
    }


def small_topics() -> pd.DataFrame:
    """Fit on a small topic, and tell it from at most 60 test articles of each other topic."""
    sizes = articles.groupby(["label", "split"]).size().unstack()
    topics = sizes.index[(sizes.train >= 20) & (sizes.test >= 8)]
    tested = articles[(articles.split == "test") & articles.label.isin(topics)]
    tested, results = tested.groupby("label").head(60), {}
    encoder, prefix = new_detector().encoder, options.prefix or ""
    new = data.embeddings(encoder, prefix + tested.text, options.device)
    for topic in topics.difference(TOPICS):
        normal = articles.text[(articles.split == "train") & (articles.label == topic)]
        detector, is_normal = new_detector().fit(list(normal)), tested.label == topic
        known = data.embeddings(encoder, prefix + normal, options.device)
        results[topic] = {
            "auroc": 100 * roc_auc_score(is_normal, detector.score_samples(tested.text)),
            "5-NN": 100 * roc_auc_score(is_normal, np.sort(new @ known.T)[:, -5:].mean(1)),
        }
    return pd.DataFrame(results).T


def reviews() -> pd.Series:
    """Find the off-topic reviews among those that were fitted on."""
    table = data.texts(options.data, "amazon").drop_duplicates("text")
    kitchen, books = (
        table.text[table.domain == domain].sample(n, random_state=options.seed)
        for domain, n in (("kitchen", 475), ("books", 25))
    )
    texts, is_normal = [*kitchen, *books], np.arange(500) < 475
    margins = new_detector().fit(texts).decision_function(texts)
    flagged = {"book reviews": np.sum(margins[475:] < 0), "kitchen": np.sum(margins[:475] < 0)}
    return pd.Series({"auroc": 100 * roc_auc_score(is_normal, margins), **flagged})


def with_unlabeled(topic: str) -> dict[str, float]:
    """Know half of the normal texts, and leave the rest unlabeled among anomalies."""
    normal, others = split(topic)
    known, hidden = normal[::2], normal[1::2]
    results = {}
    for share in options.shares:
        texts = known + hidden + others[: round(len(hidden) * share / (1 - share))]
        detector = new_detector().fit(texts, known_inlier=np.arange(len(texts)) < len(known))
        results[f"{share:.0%} anomalies"] = 100 * detector.score(test.text, test.label != topic)
        results[f"{share:.0%} tuned"] = float(detector.post_tuned_)
    results["known alone"] = 100 * new_detector().fit(known).score(test.text, test.label != topic)
    return results


def new_detector() -> CVDDOutlierDetector:
    return CVDDOutlierDetector(
        prefix=options.prefix, device=options.device, random_state=options.seed
    )


def over_topics(name: str, run: Callable, *args: int) -> pd.DataFrame:
    paths = {
        topic: options.results / f"reuters-{name}-seed{options.seed}-{topic}.json"
        for topic in TOPICS
    }
    return pd.DataFrame({t: resumable(path, run, t, *args) for t, path in paths.items()}).T


parser = data.parser(__doc__)
parser.add_argument(
    "suites", nargs="+", choices=["published", "default", "unlabeled", "small", "reviews"]
)
parser.add_argument("--prefix", help="for the default encoder; keep its runs in other --results")
parser.add_argument("--shares", nargs="+", type=float, default=[0.3], help="of unlabeled anomalies")
options = parser.parse_args()
articles = data.texts(options.data, "reuters")
reuters = articles.query("label in @TOPICS")
train, test = reuters[reuters.split == "train"], reuters[reuters.split == "test"]

remember_encodings()
for name in options.suites:
    if name == "published":
        with np.load(options.data / "text" / "glove-reuters.npz") as table:
            glove = dict(zip(table["words"].tolist(), table["vectors"], strict=True))
        stop_words = (options.data / "text" / "nltk-stopwords-english.txt").read_text().split()
        for n_heads, (before, after) in PAPER.items():
            results = over_topics(f"published-{n_heads}", published, n_heads)
            results["paper before"], results["paper after"] = before, after
            results.loc["mean"] = results.mean()
            show(f"{n_heads} heads", results)
    elif name == "reviews":
        show("Flagged", reviews())
    else:
        runs = {"default": default, "unlabeled": with_unlabeled}
        results = small_topics() if name == "small" else over_topics(name, runs[name])
        results.loc["mean"] = results.mean()
        show(name, results)
