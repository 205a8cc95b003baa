"""Judge each cell of a table. To add a sign, subclass `CellScorer` and list it in `model`."""
