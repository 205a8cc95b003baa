"""Time and peak memory on a memory-mapped array of 30 float32 columns. Linux only."""

import argparse
import tempfile
import threading
from pathlib import Path
from time import perf_counter, sleep

import numpy as np
import pandas as pd
from report import show

import sklearn_unsuprisk as unsuprisk


def own_megabytes() -> float:
    """Return the resident memory that no file backs."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["RssAnon"].split()[0]) / 1024


def watch() -> None:
    while True:
        peak[0] = max(peak[0], own_megabytes())
        sleep(0.01)


def fit_and_score(name: str, n_rows: int) -> dict[str, float]:
    rows, known = X[:n_rows], is_known[:n_rows]
    model = getattr(unsuprisk, name)(random_state=0)
    start = perf_counter()
    if name == "UnsupervisedRiskClassifier":
        model.set_params(p0=0.3).fit(rows)
    elif name == "PostTunedClassifier":
        model.set_params(p0=0.3, unlabeled_label=-1).fit(
            rows, np.where(np.arange(n_rows) < 100, y[:n_rows], -1)
        )
    elif name == "DensityRatioEstimator":
        model.fit(rows, known)
    else:
        model.fit(rows, known_inlier=known)
    fitted = perf_counter()
    model.score_samples(rows)
    return {
        "fit, s": fitted - start,
        "score, s": perf_counter() - fitted,
        "peak so far, MB": peak[0] - imports,
    }


NAMES = [
    "UnsupervisedRiskClassifier",
    "PostTunedClassifier",
    "DensityRatioEstimator",
    "D3REOutlierDetector",
]
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=10_000_000)
parser.add_argument("--estimators", nargs="+", choices=NAMES, default=NAMES)
options = parser.parse_args()

imports, rng = own_megabytes(), np.random.default_rng(0)
y = (rng.random(options.rows) > 0.3).astype(np.int8)
is_known = (y == 1) & (rng.random(options.rows) < 1 / 3)
with tempfile.TemporaryDirectory() as folder:
    X = np.lib.format.open_memmap(Path(folder) / "X.npy", "w+", np.float32, (options.rows, 30))
    for start in range(0, options.rows, 100_000):
        part = X[start : start + 100_000]
        part[:] = (
            rng.standard_normal(part.shape, dtype=np.float32) + y[start : start + 100_000, None]
        )
    peak = [own_megabytes()]
    threading.Thread(target=watch, daemon=True).start()
    results = {
        (name, n): fit_and_score(name, n)
        for name in options.estimators
        for n in (options.rows // 10, options.rows)
    }
show("Beyond the imports", pd.DataFrame(results).T)
