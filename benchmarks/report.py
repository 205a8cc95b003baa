"""Print results, and keep them so that a long benchmark can resume."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd


def show(title: str, table: pd.DataFrame | pd.Series) -> None:
    """Print a table under a title."""
    print(f"\n{title}\n{table.round(4).to_string()}", flush=True)


def resumable(path: Path, compute: Callable[..., dict[str, float]], *args: Any) -> dict[str, float]:
    """Return the result stored at `path`, after computing it if there is none."""
    if not path.exists():
        result = compute(*args)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))
        print(path.stem, {name: round(value, 4) for name, value in result.items()}, flush=True)
    return json.loads(path.read_text())
