"""What the readers of factor graphs share."""

import decimal
import functools
import math

import numpy as np

from lifted_jax._arrays import Bools, Floats
from lifted_jax._errors import InputError, argument
from lifted_jax._formats.mln.query import items
from lifted_jax._formats.options import Options
from lifted_jax._formats.source import Source

LOG_OF_ZERO = -1e300  # stands for -inf in a file of logs, since C++ streams cannot read that word
MOST_AXES = 60  # of one table
ROW_TOLERANCE = 0.02 + 1e-12  # on the sum of a row of probabilities, for files with two decimals
ROW_ROUNDING = 1e-13  # a sum this near to 1 differs only by the rounding of floats


def only_source(sources: list[Source], options: Options, kind: str) -> Source:
    if len(sources) > 1:
        advice = f"give evidence separately ({argument('evidence', flag='-e')})"
        raise InputError(f"a {kind} model is one file; {advice}", sources[1].name)
    if items(options.open) or items(options.closed):
        raise InputError(f"a {kind} model has no predicates to open or close", sources[0].name)
    return sources[0]


def as_logs(tokens: list[str], log: bool = False) -> Floats:
    """The logs of a table's entries, which with `log` are logs already. A token that is no number gives NaN."""
    try:
        entries = np.array(tokens, np.float64)
    except ValueError:
        entries = np.array([real(token) for token in tokens])
    if log:
        return np.where(entries <= LOG_OF_ZERO, -np.inf, entries)
    with np.errstate(divide="ignore", invalid="ignore"):
        entries = np.log(entries)
    extreme = np.flatnonzero(np.abs(entries) > 708).tolist()  # a float cannot hold these in full
    wide = [index for index in extreme if "e" in tokens[index].lower()]
    entries[wide] = [_wide_log(tokens[index]) for index in wide]
    return entries


def allowed(logs: Floats) -> Bools:
    return (np.abs(logs) <= 1e50) | (logs == -np.inf)


def real(token: str) -> float:
    try:
        return float(token)
    except ValueError:
        return math.nan


@functools.lru_cache(256)
def _wide_log(token: str) -> float:
    """The log of a number that may be beyond the range of a float."""
    number = decimal.Context(traps=[], Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX).create_decimal(token)
    return float(number.ln(decimal.Context(traps=[])))
