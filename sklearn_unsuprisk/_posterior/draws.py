"""Draw the rows' probabilities from the posterior."""

from collections.abc import Iterator

import numpy as np

from sklearn_unsuprisk._logits import centred, softmax
from sklearn_unsuprisk._posterior.posterior import Posterior


def draw_probabilities(
    posterior: Posterior, n_draws: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield about `n_draws` sets of probabilities, given that a row wasn't picked for a label."""
    experts = posterior.proposals.with_model(posterior.problem)[0]
    n_of_component = np.round(n_draws * posterior.weights).astype(int)
    for component, n_sets in zip(posterior.components, n_of_component, strict=True):
        if not n_sets:
            continue
        fit = component.fit
        deviations = np.array([centred(d) for d in fit.deviations(experts, max(n_sets, 20), rng)])
        # Noise makes mean probabilities less sure than the mode's (MacKay, 1992). This undoes it.
        variances = 2 * np.square(deviations).mean(axis=(0, 2))[:, None]
        mode = fit.logits(experts) * np.sqrt(1 + np.pi / 8 * variances)
        for deviation in deviations[:n_sets]:
            yield softmax(mode + deviation - component.hazards)
