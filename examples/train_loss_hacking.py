"""Without D3RE's correction, a flexible network drives its training loss down without limit."""

import matplotlib.pyplot as plt
import numpy as np
import torch
from sklearn.datasets import load_digits

from sklearn_unsuprisk import D3REOutlierDetector
from sklearn_unsuprisk.networks import MLP

X, digit = load_digits(return_X_y=True)
X, is_outlier = X / 16, digit >= 5
known = ~is_outlier[:600] & (np.arange(600) % 2 == 0)

figure, ax = plt.subplots(figsize=(6.4, 3.6), layout="constrained")
for name, correction in (("uncorrected", None), ("corrected", "ascent")):
    detector = D3REOutlierDetector(
        module=lambda: MLP(64, hidden=(128, 128)),
        loss="lsif",
        upper_bound=3,
        correction=correction,
        blend=False,
        n_folds=1,
        optimizer=torch.optim.Adam,
        lr=3e-3,
        max_epochs=150,
        random_state=0,
    ).fit(X[:600], known_inlier=known)
    auroc = detector.score(X[600:], is_outlier[600:])
    ax.plot(detector.history_[:, "train_loss"], label=f"{name}: AUROC {auroc:.2f} on new digits")
ax.set(xlabel="Epoch", ylabel="Training loss", yscale="symlog")
ax.legend()
figure.savefig("train_loss_hacking.png")
