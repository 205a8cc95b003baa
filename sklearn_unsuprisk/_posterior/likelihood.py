"""How likely the labels are, and the rows that were picked for them, given probabilities."""

import numpy as np
from scipy.special import digamma, gammaln, rel_entr

from sklearn_unsuprisk._posterior.sample import Subsample
from sklearn_unsuprisk._validation import UNLABELED

# This many unlabeled rows stand for all, in the classes' and the strata's sizes.
_N_UNLABELED = 1000
# Of the mean-field fixed point, which each call continues from the last.
_MAX_STEPS = 10


def log_choose(n: np.ndarray | float, k: np.ndarray | float) -> np.ndarray:
    """Return the log of the binomial coefficient, for real numbers."""
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


class Likelihood:
    """Independent labels. The methods take the probabilities of `rows`, labeled ones first."""

    def __init__(self, codes: np.ndarray) -> None:
        self.rows = np.flatnonzero(codes != UNLABELED)
        self.labels = codes[self.rows]
        self.label_index = np.arange(len(self.labels)), self.labels

    def loss_and_gradient(self, probabilities: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative log likelihood, and its gradient in the logits."""
        gradient = np.array(probabilities)
        gradient[self.label_index] -= 1
        return -np.log(probabilities[self.label_index] + 1e-300).sum(), gradient

    def information(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the labeled rows' probabilities given that they were picked, and the
        Fisher information in each of their logits."""
        return probabilities, probabilities * (1 - probabilities)


class StratifiedLikelihood(Likelihood):
    """Labels of rows that were drawn at random within strata, which may depend on the class.

    Picking `n` given rows of a stratum of `N` has the chance ``1 / choose(N, n)``. `N` depends
    on the unlabeled rows' classes, which are averaged over by a mean-field approximation. With
    few labels this is the likelihood of a case-control study beside a sample of the whole
    population. `pseudo_counts` put a Dirichlet prior on the shares.
    """

    def __init__(self, subsample: Subsample, strata: np.ndarray, pseudo_counts: np.ndarray) -> None:
        super().__init__(subsample.codes)
        labeled, is_unlabeled = self.rows, subsample.codes == UNLABELED
        unlabeled = np.flatnonzero(is_unlabeled)[:_N_UNLABELED]
        n_unlabeled = subsample.weights[is_unlabeled].sum() / subsample.weights[labeled[0]]
        self.weight = n_unlabeled / max(len(unlabeled), 1)
        self.rows, self.pseudo_counts = np.r_[labeled, unlabeled], pseudo_counts
        self.row_shares = np.repeat([1, self.weight], [len(labeled), len(unlabeled)])
        self.row_shares /= self.row_shares.sum()
        self.labeled_strata, self.strata = strata[labeled], strata[unlabeled]
        self.n_picked = np.bincount(
            self.labeled_strata[self.label_index], minlength=strata.max() + 1
        )
        # Minus the log chance that a row of each stratum is passed over. Calls start from the last.
        self.hazards = np.zeros(len(self.n_picked))

    def loss_and_gradient(self, probabilities: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = self._of_labels(probabilities)
        shares = self.row_shares @ probabilities + 1e-12
        loss += rel_entr(self.pseudo_counts, self.pseudo_counts.sum() * shares).sum()
        pulls = np.outer(self.row_shares, self.pseudo_counts / shares)
        return loss, gradient - _through_softmax(pulls, probabilities)

    def _of_labels(self, probabilities: np.ndarray) -> tuple[float, np.ndarray]:
        labeled, unlabeled = probabilities[: len(self.labels)], probabilities[len(self.labels) :]
        loss, on_labeled = super().loss_and_gradient(labeled)
        passed_over, sizes = self._given_passed_over(unlabeled)
        loss += log_choose(sizes, self.n_picked).sum()
        loss += self.weight * rel_entr(passed_over, unlabeled).sum()
        return loss, np.concatenate([on_labeled, self.weight * (unlabeled - passed_over)])

    def information(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        labeled, unlabeled = probabilities[: len(self.labels)], probabilities[len(self.labels) :]
        rates = (self.n_picked + 1e-3) / (self._given_passed_over(unlabeled)[1] + 1e-3)
        picked = labeled * rates[self.labeled_strata] + 1e-300
        picked /= picked.sum(1, keepdims=True)
        return picked, picked * (1 - picked) + np.square(picked - labeled)

    def _by_stratum(self, strata: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.bincount(strata.ravel(), values.ravel(), len(self.n_picked))

    def _given_passed_over(self, unlabeled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' probabilities given that they weren't picked, and the strata's sizes."""
        for _ in range(_MAX_STEPS):
            passed_over = unlabeled * np.exp(-self.hazards)[self.strata]
            passed_over /= passed_over.sum(1, keepdims=True)
            n_left, before = self.weight * self._by_stratum(self.strata, passed_over), self.hazards
            self.hazards = digamma(n_left + self.n_picked + 1) - digamma(n_left + 1)
            if np.abs(self.hazards - before).max() < 1e-3:
                break
        return passed_over, self.n_picked + n_left


class ConditionalLikelihood(StratifiedLikelihood):
    """The labels given the rows that were picked, for probabilities that can take any shape.

    Labels often come from one region, such as a table's first rows. A flexible fit could explain
    that picking by making the region a whole class. So here it explains only the labels, and the
    picking is explained by `fixed` probabilities, or by nothing if that is likelier.
    """

    def __init__(
        self,
        subsample: Subsample,
        strata: np.ndarray,
        pseudo_counts: np.ndarray,
        fixed: np.ndarray | None,
    ) -> None:
        super().__init__(subsample, strata, pseudo_counts)
        flat = np.full((len(self.rows), strata.shape[1]), 1 / strata.shape[1])
        explanations = [flat] if fixed is None else [flat, fixed[self.rows] + 1e-12]
        joint = super()._of_labels
        self.picking_loss = min(joint(p)[0] - self._given_rows(p)[0] for p in explanations)

    def _of_labels(self, probabilities: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = self._given_rows(probabilities)
        return loss + self.picking_loss, gradient

    def _given_rows(self, probabilities: np.ndarray) -> tuple[float, np.ndarray]:
        """A stratum's rows were picked at the rate of its labels to its expected size."""
        n_labels, strata = len(self.labels), np.r_[self.labeled_strata, self.strata]
        weights = self.row_shares[:, None] / self.row_shares[0]
        sizes = self._by_stratum(strata, weights * probabilities) + 1e-9
        picked = probabilities[:n_labels] * (self.n_picked / sizes)[self.labeled_strata] + 1e-300
        picked /= picked.sum(1, keepdims=True)
        loss, on_picked = Likelihood.loss_and_gradient(self, picked)
        on_sizes = -self._by_stratum(self.labeled_strata, on_picked) / sizes
        gradient = _through_softmax(weights * on_sizes[strata], probabilities)
        gradient[:n_labels] += on_picked
        return loss, gradient


def _through_softmax(gradient: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Turn a gradient in the probabilities into one in the logits."""
    return probabilities * (gradient - np.sum(gradient * probabilities, axis=1, keepdims=True))
