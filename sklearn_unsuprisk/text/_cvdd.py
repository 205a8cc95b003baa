"""Outlier detection on raw documents, by attention over frozen word vectors."""

from collections.abc import Callable, Collection, Mapping, Sequence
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

from sklearn_unsuprisk._evidence.blend import Blend
from sklearn_unsuprisk._evidence.calibrated import CalibratedDetector
from sklearn_unsuprisk._evidence.combine import Evidence
from sklearn_unsuprisk._evidence.held_out import MIN_CALIBRATION_ROWS, not_surely_outliers
from sklearn_unsuprisk._sklearn import Interval, StrOptions
from sklearn_unsuprisk._threads import process_safe
from sklearn_unsuprisk._tokens import check_texts
from sklearn_unsuprisk._training.estimator import all_or_nothing
from sklearn_unsuprisk._training.net import Net, autocast
from sklearn_unsuprisk._training.rows import placement, sample_rows
from sklearn_unsuprisk._training.trainer import Trainer
from sklearn_unsuprisk._validation import Rows, check_mask
from sklearn_unsuprisk.text._attention import anomaly_scores, train_contexts
from sklearn_unsuprisk.text._documents import Documents
from sklearn_unsuprisk.text._encoders import load_encoder
from sklearn_unsuprisk.text._post_tuning import tune_as_published
from sklearn_unsuprisk.text._repeats import FittedTexts, hashes_of
from sklearn_unsuprisk.text._score import fit_score
from sklearn_unsuprisk.text._spread import Spread
from sklearn_unsuprisk.text._vocabulary import Vocabulary, word_sets
from sklearn_unsuprisk.text._words import context_words

# These bound the memory of scoring and of `explain`, and the time for `top_words`.
_TEXTS_PER_BATCH = 512
_WORDS_PER_BATCH = 64
_TEXTS_FOR_TOP_WORDS = 1000


class CVDDOutlierDetector(CalibratedDetector):
    """Outlier detector for raw texts.

    The default score blends how far a text's embedding, and its set of words, lie from the
    normal texts'. Where unlabeled texts hold outliers, context vector data description [1]_
    learns the normal texts' themes, is post-tuned on the unsupervised risk [2]_, and joins the
    blend, weighted by held-out evidence.

    Parameters
    ----------
    encoder : str, path or mapping, default="intfloat/e5-small-v2"
        The word vectors. A Hugging Face model's name or folder needs the `text` extra.
        A mapping from words to vectors, or a file in GloVe's text format, doesn't; it is
        matched with lower-cased words of three letters or more. The default is English.

    prefix : str, default=None
        Put before each text for a transformer, where its model card asks for that. None is
        the model's default prompt, if its files name one.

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
        Words left out of the sets of words, of a table of vectors and of `top_words`.

    max_tokens : int or None, default=256
        Texts are cut after this many tokens, or at a transformer's own limit.

    max_samples : int, default=4000
        Training uses at most this many distinct normal texts, and as many unlabeled ones.

    optimizer : callable, default=None
        A torch optimizer class, or a `functools.partial` of one. None is Adam. This and
        the next four arguments apply to CVDD's training, if there is any, not to post-tuning.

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
    evidence_ : dict
        For each scorer, its "name", its "weight", and by how many standard errors it ranks
        known texts above unlabeled ones when both are "held_out". That is NaN where no
        texts are unlabeled. `pandas.DataFrame` takes it.

    post_tuned_ : bool
        Whether the contexts were post-tuned.

    p0_ : float or None
        The share of normal texts that was given or, for post-tuning, estimated.

    net_ : skorch.NeuralNet
        Holds the attention network and its contexts. Where those get no weight, it isn't
        trained, and the contexts are k-means centres.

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
    >>> rate = 0.2  # the lowest that four texts can vouch for
    >>> detector = CVDDOutlierDetector(table, n_heads=1, false_alarm_rate=rate, random_state=0)
    >>> detector.fit(normal).predict(["Coal, oil and gas", "What a goal!"])
    array([ 1, -1])
    """

    __metadata_request__fit = {"known_inlier": True}

    net_: Net
    _blend: Blend | None
    _spread: Spread | None
    _vocabulary: Vocabulary | None
    _fitted_texts: FittedTexts | None

    _schema = (
        *CalibratedDetector._schema,
        *("p0_", "post_tuned_", "_blend", "_encoder", "_fitted_texts"),
        *("_spread", "_top_words", "_vocabulary"),
    )

    _parameter_constraints = {
        **CalibratedDetector._parameter_constraints,
        "encoder": [str, Path, Mapping],
        "prefix": [str, None],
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
        prefix: str | None = None,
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
        self.prefix = prefix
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
            True for the texts known to be normal. With fewer than 20 distinct ones, all texts
            are taken to be mostly normal.

        Returns
        -------
        self : object
            The fitted detector.
        """
        texts = check_texts(X)[:, 0]
        is_known, hashes = check_mask(known_inlier, len(texts)), hashes_of(texts)
        if (n_distinct := len(set(hashes))) < max(self.n_heads, 2):
            raise ValueError(
                f"n_heads={self.n_heads} needs more distinct texts than the {n_distinct} given."
            )
        has_known = len(set(hashes[is_known])) >= max(MIN_CALIBRATION_ROWS, self.n_heads)
        is_normal = is_known if has_known else np.ones_like(is_known)
        is_used = np.ones_like(is_known)
        if self.strategy == "auto":  # one copy of each text, and a normal one if there is any
            copies = pd.Series(hashes).iloc[np.argsort(~is_normal, kind="stable")]
            is_used = ~copies.duplicated().sort_index().to_numpy()

        stop_words = ENGLISH_STOP_WORDS if self.stop_words == "english" else set(self.stop_words)
        with self._trainer() as trainer:
            encoder = load_encoder(self.encoder, stop_words, self.max_tokens, self.prefix)
            self._encoder = encoder.to(trainer.device)
            normal, unlabeled = (
                sample_rows(np.flatnonzero(is_used & kind), self.max_samples, trainer.rng)
                for kind in (is_normal, ~is_normal)
            )
            rows = np.r_[normal, unlabeled]
            documents = self._encode(texts[rows])
            if self.strategy == "published":
                scores = self._fit_published(documents, len(normal), trainer)
                self._fitted_texts = None
            else:
                scores = self._fit_blend(documents, is_normal[rows], stop_words, trainer)
                self._fitted_texts = FittedTexts.of(hashes[rows], scores, hashes[is_normal])
                scores = self._fitted_texts.scores
        shown = documents(np.arange(min(len(normal), _TEXTS_FOR_TOP_WORDS)))
        self._top_words = context_words(self.net_.module_, shown, stop_words)

        seen, others = np.empty(len(texts)), np.setdiff1d(np.arange(len(texts)), rows)
        seen[rows], seen[others] = scores, self._score_texts(texts[others])
        held_out = scores[: len(normal)]
        if not has_known:
            held_out = held_out[not_surely_outliers(held_out)]
        self._set_inliers(held_out, seen)
        self._training_ranks = self._rank(seen)
        return self

    def _fit_blend(
        self,
        documents: Documents,
        is_normal: np.ndarray,
        stop_words: Collection[str],
        trainer: Trainer,
    ) -> np.ndarray:
        """Return the documents' held-out scores."""
        score = fit_score(documents, is_normal, self.n_heads, self.p0, stop_words, trainer)
        self.net_, self._spread, self._vocabulary = score.net, score.spread, score.vocabulary
        self._blend = score.blend
        self.p0_, self.post_tuned_ = score.p0 or self.p0, score.p0 is not None
        return score.held_out

    def _fit_published(self, documents: Documents, n_normal: int, trainer: Trainer) -> np.ndarray:
        """Return the documents' scores. The normal ones come first."""
        self.net_ = train_contexts(documents, np.arange(n_normal), self.n_heads, True, trainer)
        network = self.net_.module_
        if self.p0 is not None:
            heads = network.heads(documents).detach()
            tuned_on = heads[n_normal:] if len(heads) > n_normal else heads
            network.contexts.data = tune_as_published(
                tuned_on, network.contexts, self.p0, trainer.at_defaults()
            )
        self._spread = self._vocabulary = self._blend = None
        self.p0_, self.post_tuned_ = self.p0, self.p0 is not None
        return self._score_documents(documents)

    @property
    def evidence_(self) -> dict[str, Any]:
        """The scorers, their held-out figures and their weights."""
        check_is_fitted(self)
        return (self._blend.evidence if self._blend else Evidence.only("contexts")).as_results()

    @torch.no_grad()
    def _encode(self, texts: np.ndarray) -> Documents:
        with self._precision():
            return self._encoder(texts)

    def _precision(self) -> torch.autocast:
        return autocast(placement(self._encoder)[1], self.mixed_precision)

    @torch.no_grad()
    def _score_documents(self, documents: Documents) -> np.ndarray:
        network = self.net_.module_
        terms = [anomaly_scores(network.heads(documents), network.contexts)]
        if self._spread is not None:
            terms.append(self._spread(documents.directions()).cpu().numpy())
        if self._vocabulary is not None:
            terms.append(self._vocabulary(word_sets(documents, self._vocabulary.stop_words)))
        return self._blend(np.array(terms)) if self._blend else -terms[0]

    @process_safe()
    def score_samples(self, X: Rows) -> np.ndarray:
        """Return each text's score, which is higher for normal texts.

        Parameters
        ----------
        X : list of str
            Texts.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            The blend, about 0 for a typical normal text. A text that `fit` used gets the
            score that it had when held out. With ``strategy="published"``, minus the
            paper's anomaly score.
        """
        check_is_fitted(self)
        return self._score_texts(check_texts(X)[:, 0])

    def _score_texts(self, texts: np.ndarray) -> np.ndarray:
        scores = np.full(len(texts), np.nan)
        if self._fitted_texts is not None:
            scores = self._fitted_texts.look_up(texts)
        new = np.flatnonzero(np.isnan(scores))
        for start in range(0, len(new), _TEXTS_PER_BATCH):
            rows = new[start : start + _TEXTS_PER_BATCH]
            scores[rows] = self._score_documents(self._encode(texts[rows]))
        return scores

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
        words = [word for word in dict.fromkeys(document.words) if word]
        contributions = pd.Series(0.0, index=words, name="contribution")
        for start in range(0, len(words), _WORDS_PER_BATCH):
            batch = words[start : start + _WORDS_PER_BATCH]
            with torch.no_grad(), self._precision():
                shortened = self._encoder.without(batch, text, document)
            contributions[batch] = whole - self._score_documents(shortened)
        return contributions.sort_values()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.one_d_array = True, True
        tags.input_tags.two_d_array, tags.input_tags.sparse = False, False
        return tags
