"""The code in the README and the guides, the examples, and the released guides all run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
NEED_A_DOWNLOAD = {"images.md", "text.md", "product_reviews.py"}
pytestmark = pytest.mark.manual


def code_in(page):
    return "\n".join(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    )


def cases(paths):
    return [
        pytest.param(
            path, id=path.name, marks=[pytest.mark.download] * (path.name in NEED_A_DOWNLOAD)
        )
        for path in sorted(paths)
    ]


@pytest.mark.parametrize(
    "page", cases(filter(code_in, [ROOT / "README.md", *ROOT.glob("docs/*.md")]))
)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(code_in(page), page.name, "exec"), {})


@pytest.mark.parametrize("page", cases(ROOT.glob("tests/released_manual/*.md")))
def test_released_page(page, tmp_path, monkeypatch):
    test_page(page, tmp_path, monkeypatch)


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
