"""Switch candidates off, or on for every input, to see what each adds."""

import argparse

from sklearn_unsuprisk.classify._candidates import CANDIDATES


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add `--without` and `--always`."""
    names = [candidate.name for candidate in CANDIDATES]
    parser.add_argument("--without", nargs="+", choices=names[1:], default=[])
    parser.add_argument("--always", nargs="+", choices=["risk"], default=[])


def apply(options: argparse.Namespace) -> None:
    """Change the candidates' priors as the options ask."""
    for candidate in CANDIDATES:
        if candidate.name in options.without + options.always:
            weight = float(candidate.name in options.always)
            candidate.prior = lambda problem, weight=weight: weight
