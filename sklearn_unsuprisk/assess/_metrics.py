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


class Scorecard:
    """Scores one model's answers for some rows, against one truth after another.

    Two classes go by the `positive` one. With None, it averages each class against the rest.
    """

    def __init__(self, predicted: np.ndarray, logits: np.ndarray, positive: int | None) -> None:
        self.predicted = predicted
        self.classes = np.arange(logits.shape[1]) if positive is None else np.array([positive])
        scores = log_softmax(logits, axis=1)[:, self.classes]
        self.order = np.argsort(-scores, axis=0)
        ordered = np.take_along_axis(-scores, self.order, axis=0)
        # How many rows score above each one, without and with its ties.
        self.n_above = rankdata(ordered, "min", axis=0).astype(int) - 1
        self.n_down_to = rankdata(ordered, "max", axis=0).astype(int)

    def __call__(self, truth: np.ndarray) -> np.ndarray:
        """Return the `METRICS` and then the shares, given each row's weight in each class.

        As in scikit-learn, averages leave out classes for which a metric means nothing.
        """
        n_classes, rows = truth.shape[1], np.arange(len(truth))
        n_true = truth.sum(0).clip(min=0)
        n_predicted = np.bincount(self.predicted, truth.sum(1), n_classes)
        n_right = np.bincount(self.predicted, truth[rows, self.predicted], n_classes).clip(min=0)
        precision, recall = _ratio(n_right, n_predicted), _ratio(n_right, n_true)
        f1 = _ratio(2 * n_right, n_true + n_predicted)
        occurs, is_used = n_true > 0, (n_true + n_predicted)[self.classes] > 0
        metrics = [
            n_right.sum() / truth.sum(),
            _mean(recall, occurs),
            *(_mean(values[self.classes], is_used) for values in (precision, recall, f1)),
            *self._ranking(truth),
        ]
        return np.r_[metrics, n_true / n_true.sum()].clip(0, 1)

    def _ranking(self, truth: np.ndarray) -> tuple[float, float]:
        """Return the area under the ROC curve, and the average precision."""
        positives = truth[self.order, self.classes]
        negatives = truth.sum(1)[self.order] - positives
        hits, alarms = (np.pad(part.cumsum(0), [(1, 0), (0, 0)]) for part in (positives, negatives))
        n_positive, n_negative, columns = hits[-1], alarms[-1], np.arange(len(self.classes))
        n_hits, n_alarms = hits[self.n_down_to, columns], alarms[self.n_down_to, columns]
        n_outranked = n_negative - (n_alarms + alarms[self.n_above, columns]) / 2
        auroc = _ratio(np.sum(positives * n_outranked, axis=0), n_positive * n_negative)
        precisions = _ratio(n_hits, n_hits + n_alarms).clip(0, 1)
        average_precision = _ratio(np.sum(positives * precisions, axis=0), n_positive)
        has_both = (n_positive > 0) & (n_negative > 0)
        return _mean(auroc, has_both), _mean(average_precision, n_positive > 0)


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.zeros(part.shape), where=whole > 0)


def _mean(values: np.ndarray, counts: np.ndarray) -> float:
    return float(values[counts].mean()) if counts.any() else np.nan
