"""Draw the risk surface, a training curve, a search over p0 and the resulting scores."""

import matplotlib.pyplot as plt
import numpy as np
import torch
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import KFold, ValidationCurveDisplay

from sklearn_unsuprisk import UnsupervisedRiskClassifier
from sklearn_unsuprisk.losses import UnsupervisedRiskLoss
from sklearn_unsuprisk.plot import ScoreDistributionDisplay

X, _ = load_breast_cancer(return_X_y=True)
figure, ((surface, curve), (search, scores)) = plt.subplots(
    2, 2, figsize=(10, 7), layout="constrained"
)

# The paper's Figure 1: the risk falls as the two means move apart.
means = torch.stack(torch.meshgrid([torch.linspace(-4, 4, 80)] * 2, indexing="xy"))
risk = UnsupervisedRiskLoss(p0=0.1).of_gaussians(means, torch.ones_like(means))
figure.colorbar(surface.contourf(*means, risk, levels=20), label="Hinge risk")
surface.set(
    title="Risk for p0 = 0.1 and unit deviations",
    xlabel="Mean of class 0",
    ylabel="Mean of class 1",
)

for loss in ("hinge", "logistic", "exponential"):
    model = UnsupervisedRiskClassifier(0.37, loss=loss, strategy="published", random_state=0).fit(X)
    curve.semilogy(model.history_[:, "epoch"], model.history_[:, "train_loss"], label=loss)
curve.set(title="Algorithm 1 on a perceptron", xlabel="Epoch", ylabel="Risk")
curve.legend()

model = UnsupervisedRiskClassifier(random_state=0)
ValidationCurveDisplay.from_estimator(
    model,
    X,
    None,
    param_name="p0",
    param_range=np.linspace(0.1, 0.5, 9),
    cv=KFold(3, shuffle=True, random_state=0),
    score_type="test",
    score_name="Label-free score",
    ax=search,
)
search.set_title("Searching for p0 (the truth is 0.37)")

ScoreDistributionDisplay.from_estimator(model.set_params(p0=0.37).fit(X), X, ax=scores)
scores.set_title("Scores of the default classifier")
figure.savefig("label_free_search.png")
