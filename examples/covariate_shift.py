"""Reweight training rows towards where a model will be used, and measure the gain."""

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.metrics import root_mean_squared_error

from sklearn_unsuprisk import importance_weights

rng = np.random.default_rng(0)


def sample(center: float, spread: float) -> tuple[np.ndarray, np.ndarray]:
    """The same curved relation, seen over different ranges of the first column."""
    X = rng.normal(size=(2000, 5)) * [spread, 1, 1, 1, 1] + [center, 0, 0, 0, 0]
    return X, X[:, 0] ** 2 + X[:, 1] + 0.3 * rng.normal(size=2000)


(X_source, y_source), (X_target, y_target) = sample(0, 1), sample(1, 0.5)
weights, size = importance_weights(X_source, X_target, return_effective_size=True, random_state=0)
print(f"The {len(weights)} weighted rows are worth {size:.0f} unweighted ones")
for name, sample_weight in (("unweighted", None), ("weighted", weights)):
    model = Ridge().fit(X_source, y_source, sample_weight=sample_weight)
    error = root_mean_squared_error(y_target, model.predict(X_target))
    print(f"Error on the target, {name}: {error:.2f}")
