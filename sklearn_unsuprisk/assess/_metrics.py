"""A model's metrics, for any weights of its rows in each class."""

import numpy as np
from scipy.special import log_softmax
from scipy.stats import rankdata

METRICS = [
    "accuracy",
    "balanced_accuracy",
    "precision",
    "recall",
    "f1",
    "roc_auc",
    "average_precision",
]


class WeightedMetrics:
    """Scores one model's predictions for some rows, against one truth after another.

    Two classes go by the `positive` one. With None, it averages each class against the rest.
    """

    def __init__(self, predicted: np.ndarray, logits: np.ndarray, positive: int | None) -> None:
        self.predicted = predicted
        self.classes = np.arange(logits.shape[1]) if positive is None else np.array([positive])
        scores = log_softmax(logits, axis=1)[:, self.classes]
        # By class: the rows from the highest score down.
        self.order = np.argsort(-scores.T)
        ordered = np.take_along_axis(-scores.T, self.order, axis=1)
        # Where the running totals stand just above each row, and after its ties.
        starts = (len(scores) + 1) * np.arange(len(self.classes))[:, None]
        self.above = starts + rankdata(ordered, "min", axis=1).astype(int) - 1
        self.down_to = starts + rankdata(ordered, "max", axis=1).astype(int)

    def __call__(self, truth: np.ndarray) -> np.ndarray:
        """Return the `METRICS` and then the shares, given each row's weight in each class.

        As in scikit-learn, averages leave out classes for which a metric means nothing.
        """
        n_rows, n_classes = truth.shape
        # Products sum a few columns many times faster than `sum` does.
        weights, n_true = truth @ np.ones(n_classes), (np.ones(n_rows) @ truth).clip(min=0)
        as_predicted = truth.take(n_classes * np.arange(n_rows) + self.predicted)
        n_predicted = np.bincount(self.predicted, weights, n_classes)
        n_right = np.bincount(self.predicted, as_predicted, n_classes).clip(min=0)
        precision, recall = _ratio(n_right, n_predicted), _ratio(n_right, n_true)
        f1 = _ratio(2 * n_right, n_true + n_predicted)
        occurs, is_used = n_true > 0, (n_true + n_predicted)[self.classes] > 0
        metrics = [
            n_right.sum() / weights.sum(),
            _mean(recall, occurs),
            *(_mean(values[self.classes], is_used) for values in (precision, recall, f1)),
            *self._ranking(truth, weights),
        ]
        return np.concatenate([metrics, n_true / n_true.sum()]).clip(0, 1)

    def _ranking(self, truth: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
        """Return the area under the ROC curve, and the average precision."""
        positives = truth.take(truth.shape[1] * self.order + self.classes[:, None])
        negatives = weights.take(self.order) - positives
        hits, alarms = np.cumulative_sum([positives, negatives], axis=2, include_initial=True)
        n_positive, n_negative = hits[:, -1], alarms[:, -1]
        n_hits, n_alarms = hits.take(self.down_to), alarms.take(self.down_to)
        n_outranked = n_negative[:, None] - (n_alarms + alarms.take(self.above)) / 2
        auroc = _ratio(np.vecdot(positives, n_outranked), n_positive * n_negative)
        precisions = _ratio(n_hits, n_hits + n_alarms).clip(0, 1)
        average_precision = _ratio(np.vecdot(positives, precisions), n_positive)
        has_both = (n_positive > 0) & (n_negative > 0)
        return _mean(auroc, has_both), _mean(average_precision, n_positive > 0)


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.zeros(part.shape), where=whole > 0)


def _mean(values: np.ndarray, counts: np.ndarray) -> float:
    return float(values[counts].mean()) if counts.any() else np.nan
