"""Logits, and the temperatures and offsets that suit them to class shares."""

import numpy as np

# A class with a share of zero is this unlikely.
_NEVER = 1e-9
# With fewer, sums over the classes are faster if each class lies in one piece of memory.
_MANY_CLASSES = 100
# An offset up to this size changes no row that a model is sure of.
_GENTLE = 1.0
# The count of a class with fewer rows than this is mostly luck.
_FEW_ROWS = 8
# The slope falls by this factor until each mean probability is as steady as a count of this many.
_SOFTER, _ENOUGH_ROWS = 0.7, 10
# Offsets may move this far before the exponentials are taken again.
_RESCALED = 50.0
# Saturated or tied logits may never meet the shares. The best offsets so far are then used.
_MAX_STEPS = 200


def softmax(logits: np.ndarray) -> np.ndarray:
    """Return probabilities; for few classes, several times faster than SciPy's."""
    by_class = np.array(logits.T, order="C" if logits.shape[1] < _MANY_CLASSES else "K")
    by_class -= by_class.max(0)
    np.exp(by_class, out=by_class)
    by_class /= by_class.sum(0)
    return by_class.T


def one_hot(codes: np.ndarray, n_classes: int) -> np.ndarray:
    """Return the probabilities of rows whose class numbers are known."""
    return np.eye(n_classes).take(codes, axis=0)


def centred(logits: np.ndarray) -> np.ndarray:
    """Return the same logits with a mean of zero in each row."""
    return logits - logits.mean(1, keepdims=True)


def clip_logits(logits: np.ndarray) -> np.ndarray:
    """Clip the logits of wild rows, which would otherwise set the scale for all."""
    logits = centred(logits)
    sizes = np.abs(logits - np.median(logits, axis=0)).max(1, keepdims=True)
    limit = 5 * np.quantile(sizes, 0.98) or np.inf
    return logits * np.minimum(limit / np.maximum(sizes, 1e-300), 1)


def spread_of(logits: np.ndarray) -> float:
    """Return how much logits vary between rows; for two classes, the log odds' deviation."""
    spread = float(np.sqrt(2 * clip_logits(logits).var(0).sum()))
    return spread if spread > 1e-9 else 1.0


def floored_logits(probabilities: np.ndarray, floor: float) -> np.ndarray:
    """Return centred logits, after spreading a probability of `floor` over the classes."""
    return centred(np.log(probabilities + floor / probabilities.shape[1]))


def matching_offsets(
    logits: np.ndarray, shares: np.ndarray, max_steps: int = _MAX_STEPS
) -> np.ndarray:
    """Return the offsets that make the mean probabilities equal the shares.

    They beat a split at the quantiles, because the best classifier predicts a rare class
    less often than it occurs.
    """
    shares = np.maximum(shares, _NEVER)
    offsets, steps, limits = np.zeros(len(shares)), np.zeros(len(shares)), np.full(len(shares), 3.0)
    best, start = (np.inf, offsets), np.full(len(shares), np.inf)
    for _ in range(max_steps):
        # As in Sinkhorn's scaling, a step only rescales the columns of earlier probabilities.
        if np.abs(offsets - start).max() > _RESCALED:
            start, earlier = offsets, _odds_to_the_best(logits + offsets)
            squares = np.square(earlier)
        factors = np.exp(offsets - start)
        by_row = 1 / (factors @ earlier)
        means = factors * (earlier @ by_row) / len(logits) + 1e-300
        if np.abs(means - shares).max() < 2e-4 and np.all(means < 2 * shares):
            return offsets
        best = min(best, (np.abs(means - shares).sum(), offsets), key=lambda tried: tried[0])
        # Half of each class's own Newton step, which for two classes is the whole of it.
        variances = means - factors**2 * (squares @ by_row**2) / len(logits)
        newton = np.log(shares / means) / (2 * variances / means).clip(1e-9, 1)
        # Saturated or tied scores make those steps wild, so each turn halves their limit.
        limits = np.where(newton * steps < 0, np.abs(steps) / 2, 1.5 * limits).clip(min=1e-3)
        steps = newton.clip(-limits, limits)
        offsets = offsets + steps
    return best[1]


def _odds_to_the_best(logits: np.ndarray) -> np.ndarray:
    """Return odds of shape (n_classes, n_rows). They stay above the slow subnormal numbers."""
    by_class = np.array(logits.T, dtype=float, order="C")
    by_class -= by_class.max(0)
    return np.exp(by_class.clip(min=-5 * _RESCALED, out=by_class), out=by_class)


def shrunk_offsets(logits: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return offsets that meet the shares, but for what a sample misses them by luck.

    Exact offsets would force that luck on a sure model's rows, most of all with many classes.
    So the mean probabilities move by the positive part of James and Stein's (1961) factor.
    """
    n_rows, n_classes = logits.shape
    means, variance_ratio = _means_and_variance_ratio(logits)
    chi_squared = n_rows * np.sum((means - shares) ** 2 / np.maximum(shares, 1 / n_rows))
    step = 1 - variance_ratio * (n_classes - 1) / (chi_squared + 1e-12)
    if step <= 0:
        return np.zeros(n_classes)
    # With few rows a class, a lower slope lets the rows that are merely near a class count.
    if variance_ratio * _ENOUGH_ROWS > n_rows / n_classes:
        softer = _SOFTER * logits + (1 - _SOFTER) * np.log(shares + 1 / n_rows)
        return shrunk_offsets(softer, shares) / _SOFTER
    return matching_offsets(logits, means + step * (shares - means))


def _means_and_variance_ratio(logits: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the mean probabilities, and how much of a multinomial count's variance they have."""
    probabilities = softmax(logits)
    means = probabilities.mean(0)
    return means, float(probabilities.var(0).sum() / (means @ (1 - means) + 1e-12))


def closest_offsets(logits: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return offsets that meet the shares exactly, unless luck could only be undone by force."""
    offsets = shrunk_offsets(logits, shares)
    limits = _GENTLE * np.minimum(len(logits) * shares / _FEW_ROWS, 1) ** 2
    return offsets + matching_offsets(logits + offsets, shares).clip(-limits, limits)


def matched(logits: np.ndarray, shares: np.ndarray | None, n_uniform: int) -> np.ndarray:
    """Return the logits with the first rows' mean probabilities at the shares, if any."""
    return logits if shares is None else logits + closest_offsets(logits[:n_uniform], shares)


def label_shift_offsets(logits: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Return the offsets that take logits from the `old` shares to the likeliest new ones.

    It is expectation-maximisation (Saerens and others, 2002), with one more row of the old
    shares, so that no class vanishes.
    """
    probabilities, shares = softmax(logits) + 1e-30, old
    for _ in range(1000):
        factors = shares / old
        counts = factors * (1 / (probabilities @ factors) @ probabilities)
        before, shares = shares, (counts + old) / (len(logits) + 1)
        if np.abs(shares - before).max() < 1e-6:
            break
    return np.log(shares / old + 1e-300)
