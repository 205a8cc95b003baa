"""The code in the README and the guides, the examples, and the released guides all run."""

import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import blobs, every_third_inlier, few_labels

from sklearn_unsuprisk import D3REOutlierDetector, PostTunedClassifier
from sklearn_unsuprisk._posterior.experts import EXPERTS
from sklearn_unsuprisk.detect._scorers import SCORERS

ROOT = Path(__file__).parent.parent
NEED_A_DOWNLOAD = {"images.md", "text.md", "product_reviews.py"}
pytestmark = pytest.mark.manual


def code_in(page):
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    # The one upgrade step of the changelog that a released guide needs.
    return re.sub(r'trusted=\["sklearn_unsuprisk.(\w+)"', r"\g<0>, \1", "\n".join(blocks))


def cases(paths):
    return [
        pytest.param(
            path, id=path.name, marks=[pytest.mark.download] * (path.name in NEED_A_DOWNLOAD)
        )
        for path in sorted(paths)
    ]


PAGES = list(filter(code_in, [ROOT / "README.md", *ROOT.glob("docs/*.md")]))


@pytest.mark.parametrize("page", cases(PAGES))
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.random.seed(0)  # noqa: NPY002 (what the pages' unseeded fits draw from)
    exec(compile(code_in(page), page.name, "exec"), {"__name__": __name__})


def released_pages():
    """Each released page once, unless today's manual has the same code."""
    by_code = {code_in(page): page for page in sorted(ROOT.glob("tests/released_manual/*/*.md"))}
    return [page for code, page in by_code.items() if code not in map(code_in, PAGES)]


@pytest.mark.parametrize("page", cases(released_pages()))
def test_released_page(page, tmp_path, monkeypatch):
    test_page(page, tmp_path, monkeypatch)


def test_the_architecture_pages_expert_and_scorer_are_weighed(request):
    page = {"__name__": __name__}
    exec(code_in(ROOT / "docs" / "architecture.md"), page)
    for listed, new in ((EXPERTS, page["EXPERT"]), (SCORERS, page["FarthestScorer"])):
        listed.insert(1, new)
        request.addfinalizer(partial(listed.remove, new))
    X, y = blobs()
    tuned = PostTunedClassifier(unlabeled_label=-1, random_state=0).fit(X, few_labels(y))
    detector = D3REOutlierDetector(random_state=0).fit(X, known_inlier=every_third_inlier(y))
    assert pd.DataFrame(tuned.evidence_).set_index("name").held_out["nearest"] > 0.9
    assert pd.DataFrame(detector.evidence_).set_index("name").weight["farthest"] > 0


@pytest.mark.parametrize("script", cases(ROOT.glob("examples/*.py")))
def test_example(script, tmp_path):
    arguments = []
    if script.name == "product_reviews.py":
        rows = [f"Item {i} is {['broken', 'great'][i % 2]}.\t{i % 2}" for i in range(40)]
        (tmp_path / "reviews.tsv").write_text("\n".join(["text\tlabel", *rows]))
        arguments = ["reviews.tsv", "--negative-share", "0.5"]
    result = subprocess.run(
        [sys.executable, script, *arguments],
        cwd=tmp_path,
        env={**os.environ, "MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout or list(tmp_path.glob("*.png"))
