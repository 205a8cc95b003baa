"""Outlier detection on raw documents, by attention over frozen word vectors."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from sklearn_unsuprisk._sklearn import Interval, StrOptions
from sklearn_unsuprisk._tokens import check_texts
from sklearn_unsuprisk._training.estimator import all_or_nothing
from sklearn_unsuprisk._training.net import Net, autocast
from sklearn_unsuprisk._training.rows import map_rows, placement, sample_rows
from sklearn_unsuprisk._training.trainer import Trainer
from sklearn_unsuprisk._validation import Rows, check_mask, warn_if_constant
from sklearn_unsuprisk.detect._calibrated import CalibratedDetector
from sklearn_unsuprisk.detect._held_out import MIN_CALIBRATION_ROWS, inlier_share, separation
from sklearn_unsuprisk.text._attention import cosine_distances, train_contexts
from sklearn_unsuprisk.text._documents import Documents
from sklearn_unsuprisk.text._encoders import load_encoder
from sklearn_unsuprisk.text._post_tuning import tune_as_published, tune_out_of_fold
from sklearn_unsuprisk.text._spread import Spread
from sklearn_unsuprisk.text._words import context_words, without_each_word

_CHUNK = 512
_HELD_OUT_SHARE = 0.2
_CONTEXT_SHARE, _TUNED_CONTEXT_SHARE = 0.2, 0.5


class CVDDOutlierDetector(CalibratedDetector):
    """Outlier detector for raw texts, by context vector data description.

    Attention heads pool a document's frozen word vectors, and each head is compared with
    a learnt context [1]_. **The default score is a blend** of that closeness and the
    Mahalanobis distance of the document's mean vector, which is the more accurate of
    the two. Given unlabeled texts beside known inliers, the contexts are post-tuned on
    the unsupervised risk [2]_, and the result is kept if held-out texts favour it.

    Parameters
    ----------
    encoder : str, path or mapping, default="intfloat/e5-small-v2"
        The word vectors. A Hugging Face model's name or folder needs the `text` extra.
        A mapping from words to vectors, or a file in GloVe's text format, doesn't; it is
        matched with lower-cased words of three letters or more. The default is English.

    n_heads : int, default=3
        Number of attention heads, and of contexts.

    contamination : "auto" or float, default="auto"
        "auto" flags `false_alarm_rate` of fresh inliers. A float, up to 0.5, flags that
        share of the training texts. It can be changed after `fit`.

    false_alarm_rate : float, default=0.05
        Share of inliers flagged when `contamination` is "auto". It can be changed
        after `fit`.

    p0 : float, default=None
        For post-tuning: the share of *normal* texts among the unlabeled ones. None
        estimates it or, with ``strategy="published"``, skips post-tuning.

    strategy : {"auto", "published"}, default="auto"
        "published" is CVDD alone, trained for 100 epochs on all normal texts, then
        post-tuned as in [2]_ on the unlabeled texts or, without any, on the normal ones.
        Nothing is then held out, so p-values and the "auto" threshold are too strict.

    stop_words : "english" or list of str, default="english"
        Words left out of a table of vectors, and out of `top_words`.

    max_tokens : int or None, default=256
        Texts are cut after this many tokens, or at a transformer's own limit.

    max_samples : int, default=4000
        Training uses at most this many normal texts, and as many unlabeled ones.

    optimizer : callable, default=None
        A torch optimizer class, or a `functools.partial` of one. None is Adam. This and
        the next four arguments apply to CVDD's training, not to post-tuning.

    lr : float, default=None
        A constant learning rate. None suits the default optimizer.

    max_epochs : int, default=None
        Passes over the normal texts. None takes 100 steps, or the published schedule.

    batch_size : int, default=None
        Texts per step, or -1 for all. None is 64.

    callbacks : list of skorch callbacks, default=None
        They can monitor "train_loss"; there is no validation split.

    mixed_precision : bool, default=False
        Whether the encoder and training run in bfloat16.

    device : str or torch.device, default="cpu"
        "cpu", "cuda", "cuda:N" or "auto".

    random_state : int or RandomState, default=None
        Seeds the samples and the network.

    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    post_tuned_ : bool
        Whether the contexts were post-tuned.

    p0_ : float or None
        The share of normal texts that post-tuning was tried with.

    net_ : skorch.NeuralNet
        Holds the attention network and its contexts.

    References
    ----------
    .. [1] L. Ruff and others, "Self-attentive, multi-context one-class classification for
       unsupervised anomaly detection on text", 2019.

    .. [2] C. Cerisara, P. Caillon and G. Le Berre, "Unsupervised post-tuning of deep
       neural networks", 2021.

    Examples
    --------
    >>> from sklearn_unsuprisk import CVDDOutlierDetector
    >>> table = {"oil": [1, 0.1], "gas": [1, 0.2], "coal": [1, 0], "goal": [0, 1]}
    >>> normal = ["Oil and gas", "Coal, not oil", "Gas beats coal", "Oil"]
    >>> detector = CVDDOutlierDetector(table, n_heads=1, random_state=0).fit(normal)
    >>> detector.predict(["Coal, oil and gas", "What a goal!"])
    array([ 1, -1])
    """

    __metadata_request__fit = {"known_inlier": True}

    net_: Net

    _parameter_constraints = {
        **CalibratedDetector._parameter_constraints,
        "encoder": [str, Path, Mapping],
        "n_heads": [Interval(Integral, 1, None, closed="left")],
        "p0": [Interval(Real, 0, 1, closed="neither"), None],
        "strategy": [StrOptions({"auto", "published"})],
        "stop_words": [StrOptions({"english"}), list],
        "max_tokens": [Interval(Integral, 3, None, closed="left"), None],
        "max_samples": [Interval(Integral, 100, None, closed="left")],
    }

    def __init__(
        self,
        encoder: str | Path | Mapping[str, ArrayLike] = "intfloat/e5-small-v2",
        *,
        n_heads: int = 3,
        contamination: float | str = "auto",
        false_alarm_rate: float = 0.05,
        p0: float | None = None,
        strategy: str = "auto",
        stop_words: str | Sequence[str] = "english",
        max_tokens: int | None = 256,
        max_samples: int = 4000,
        optimizer: Callable[..., torch.optim.Optimizer] | None = None,
        lr: float | None = None,
        max_epochs: int | None = None,
        batch_size: int | None = None,
        callbacks: list[Any] | None = None,
        mixed_precision: bool = False,
        device: str | torch.device = "cpu",
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.encoder = encoder
        self.n_heads = n_heads
        self.contamination = contamination
        self.false_alarm_rate = false_alarm_rate
        self.p0 = p0
        self.strategy = strategy
        self.stop_words = stop_words
        self.max_tokens = max_tokens
        self.max_samples = max_samples
        self.optimizer = optimizer
        self.lr = lr
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.callbacks = callbacks
        self.mixed_precision = mixed_precision
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @all_or_nothing
    def fit(self, X: Rows, y: Any = None, *, known_inlier: ArrayLike | None = None) -> Self:
        """Learn what normal texts look like.

        Parameters
        ----------
        X : list of str
            Normal texts or, with `known_inlier`, normal and unlabeled texts together.

        y : ignored
            Never used for training.

        known_inlier : array-like of bool of shape (n_samples,), default=None
            True for the texts known to be normal. With fewer than 20, all texts are
            taken to be mostly normal.

        Returns
        -------
        self : object
            The fitted detector.
        """
        texts = check_texts(X)[:, 0]
        is_known = check_mask(known_inlier, len(texts))
        if len(texts) < max(self.n_heads, 2):
            raise ValueError(
                f"n_heads={self.n_heads} needs more texts than the {len(texts)} given."
            )
        is_normal = (
            is_known
            if is_known.sum() >= max(MIN_CALIBRATION_ROWS, self.n_heads)
            else np.ones_like(is_known)
        )
        stop_words = ENGLISH_STOP_WORDS if self.stop_words == "english" else set(self.stop_words)
        with self._trainer() as trainer:
            self._encoder = load_encoder(self.encoder, stop_words, self.max_tokens).to(
                trainer.device
            )
            normal = sample_rows(np.flatnonzero(is_normal), self.max_samples, trainer.rng)
            mixed = sample_rows(np.flatnonzero(~is_normal), self.max_samples, trainer.rng)
            n_held_out = max(int(_HELD_OUT_SHARE * len(normal)), MIN_CALIBRATION_ROWS)
            if self.strategy == "published" or len(normal) < 2 * max(n_held_out, self.n_heads):
                n_held_out = 0

            documents = self._encode(texts[normal])
            trained_on = np.arange(n_held_out, len(normal))
            self.net_ = train_contexts(
                documents, trained_on, self.n_heads, self.strategy == "published", trainer
            )
            heads, directions = self._summarise(
                chain([documents], map(self._encode, _chunks(texts[mixed])))
            )
            held_out = self._fit_score(
                heads, directions, len(normal), n_held_out, trainer.at_defaults()
            )
            self._top_words = context_words(
                self.net_.module_, documents(trained_on[:1000]), stop_words
            )

        sampled = np.r_[normal, mixed]
        others = np.setdiff1d(np.arange(len(texts)), sampled)
        seen = np.empty(len(texts))
        seen[sampled] = self._blend(self._terms(heads, directions)).cpu().numpy()
        seen[others] = map_rows(self._score_texts, texts, _CHUNK, others)
        inliers = held_out[: n_held_out or len(normal)]
        self._calibrate(inliers, np.full(len(inliers), is_normal is is_known), seen)
        seen[sampled] = held_out
        self._training_ranks = self._rank(seen)
        return self

    @torch.no_grad()
    def _encode(self, texts: np.ndarray) -> Documents:
        with autocast(placement(self._encoder)[1], self.mixed_precision):
            return self._encoder(texts)

    @torch.no_grad()
    def _summarise(self, parts: Iterable[Documents]) -> tuple[Tensor, Tensor]:
        """Return the documents' head embeddings and mean directions."""
        summaries = [(self.net_.module_.heads(part), part.directions()) for part in parts]
        heads, directions = zip(*summaries, strict=True)
        return torch.cat(heads), torch.cat(directions)

    def _fit_score(
        self, heads: Tensor, directions: Tensor, n_normal: int, n_held_out: int, trainer: Trainer
    ) -> np.ndarray:
        """Weigh the two terms and post-tune. Return the held-out scores, normal texts first."""
        contexts = self.net_.module_.contexts
        self._spread, left_out = Spread.fit(directions[:n_normal])
        self.p0_, self.post_tuned_ = self.p0, False
        if self.strategy == "published":
            if self.p0 is not None:
                tuned_on = heads[n_normal:] if len(heads) > n_normal else heads
                contexts.data, self.post_tuned_ = (
                    tune_as_published(tuned_on, contexts, self.p0, trainer),
                    True,
                )
            self._weights = np.array([1.0, 0.0, 0.0])
            return self._blend(self._terms(heads, directions)).cpu().numpy()

        terms = self._terms(heads, directions)
        terms[:n_normal, 1] = left_out
        self._weights = _weights(terms[:n_normal], _CONTEXT_SHARE)
        scores = self._blend(terms).cpu().numpy()
        if not n_held_out or len(heads) - n_normal < 2 * MIN_CALIBRATION_ROWS:
            return scores

        # Texts that nothing has trained on: the held-out normal ones and the unlabeled.
        judged = np.r_[:n_held_out, n_normal : len(heads)]
        is_known = judged < n_normal
        self.p0_ = self.p0 or float(np.clip(inlier_share(scores[judged], is_known), 0.05, 0.95))
        tuned, distances = tune_out_of_fold(
            heads, n_held_out, n_normal, contexts, self.p0_, trainer
        )
        terms[:, 0] = -distances
        weights = _weights(terms[:n_normal], _TUNED_CONTEXT_SHARE)
        tuned_scores = terms.cpu().numpy() @ weights[:2] + weights[2]
        before, after = separation(np.stack([scores, tuned_scores])[:, judged], is_known)
        # Without outliers to learn from, post-tuning only splits the normal texts.
        if before < 2 or after <= before:
            return scores
        contexts.data, self._weights, self.post_tuned_ = tuned, weights, True
        return tuned_scores

    @torch.no_grad()
    def _terms(self, heads: Tensor, directions: Tensor) -> Tensor:
        closeness = -cosine_distances(heads.double(), self.net_.module_.contexts.double()).mean(1)
        return torch.column_stack([closeness, self._spread(directions)])

    def _blend(self, terms: Tensor) -> Tensor:
        return terms @ terms.new_tensor(self._weights[:2]) + self._weights[2]

    def _score_documents(self, documents: Documents) -> Tensor:
        return self._blend(self._terms(*self._summarise([documents])))

    def _score_texts(self, texts: np.ndarray) -> Tensor:
        return self._score_documents(self._encode(texts))

    def score_samples(self, X: Rows) -> np.ndarray:
        """Return each text's score, which is higher for normal texts.

        Parameters
        ----------
        X : list of str
            Texts.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            The blend, about 0 for a typical normal text. With ``strategy="published"``,
            minus the paper's anomaly score.
        """
        check_is_fitted(self)
        return map_rows(self._score_texts, check_texts(X)[:, 0], _CHUNK)

    def top_words(self, n_words: int = 10) -> pd.DataFrame:
        """Return the words that each head attends to in the texts nearest its context.

        Parameters
        ----------
        n_words : int, default=10
            Words per context, up to 100.

        Returns
        -------
        words : DataFrame of shape (n_words, n_heads)
            One column per context, the most important word first.
        """
        check_is_fitted(self)
        return pd.DataFrame(self._top_words).T.head(n_words).add_prefix("context_")

    def explain(self, text: str) -> pd.Series:
        """Return each word's contribution to one text's score.

        Parameters
        ----------
        text : str
            One text.

        Returns
        -------
        contributions : Series indexed by word
            The score, minus the score without that word's vectors. The words that make
            the text an outlier are negative, and come first.
        """
        check_is_fitted(self)
        document = self._encode(check_texts([text])[:, 0])
        whole = self._score_documents(document)
        contributions: dict[str, float] = {}
        for words, shortened in without_each_word(document):
            contributions.update(
                zip(words, (whole - self._score_documents(shortened)).tolist(), strict=True)
            )
        return pd.Series(contributions, dtype=float, name="contribution").sort_values()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.one_d_array = True, True
        tags.input_tags.two_d_array, tags.input_tags.sparse = False, False
        return tags


def _chunks(texts: np.ndarray) -> Iterator[np.ndarray]:
    return (texts[start : start + _CHUNK] for start in range(0, len(texts), _CHUNK))


def _weights(normal_terms: Tensor, context_share: float) -> np.ndarray:
    """Return the two terms' weights and a bias, from their spread over normal texts."""
    terms = normal_terms.cpu().numpy()
    warn_if_constant(terms)
    weights = np.array([context_share, 1 - context_share]) / terms.std(0).clip(min=1e-4)
    return np.append(weights, -terms.mean(0) @ weights)
