"""The linear regression files of NIST's Statistical Reference Datasets."""

import re
from fractions import Fraction
from typing import NamedTuple

import numpy as np

# The digits that the exact solution of the float64 input shares with the certified one.
CEILINGS = {
    "Norris": 14.1,
    "NoInt1": 14.7,
    "Longley": 14.6,
    "Filip": 7.6,
    "Wampler1": 15,
    "Wampler3": 15,
    "Wampler5": 15,
}


class NistSet(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    intercept: bool
    params: np.ndarray
    stderr: np.ndarray


def _section(text, title):
    first, last = re.search(title + r"\s+\(lines (\d+) to (\d+)\)", text).groups()
    return text.splitlines()[int(first) - 1 : int(last)]


def read_nist(path):
    text = path.read_text()
    terms = [
        line.split() for line in _section(text, "Certified Values") if re.match(r"\s*B\d", line)
    ]
    data = np.loadtxt(_section(text, "Data"))
    X, intercept = data[:, 1:], terms[0][0] == "B0"
    if X.shape[1] == 1:
        # Rounded once: some NumPy builds miss even the powers of small whole numbers.
        powers = range(1, len(terms) - intercept + 1)
        X = np.array([[float(Fraction(x) ** k) for k in powers] for x in X[:, 0]])
    params, stderr = np.array([term[1:] for term in terms], dtype=float).T
    return NistSet(X, data[:, 0], intercept, params, stderr)


def load_nist(public_data, name):
    return read_nist(public_data / "nist" / f"{name}.dat")


def correct_digits(values, certified):
    """Of the worst value, between 0 and the 15 that NIST prints."""
    error = np.max(np.abs(values - certified) / np.abs(certified))
    return float(np.clip(-np.log10(max(error, 1e-15)), 0, 15)) + 0.0
