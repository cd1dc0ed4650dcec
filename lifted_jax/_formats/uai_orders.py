"""The orders in which pyAgrum and pgmpy write a UAI table. In the standard, the last variable changes fastest."""

import re

import numpy as np

from lifted_jax._arrays import Floats
from lifted_jax._errors import InputError, warn
from lifted_jax._formats.graphs import ROW_TOLERANCE
from lifted_jax._formats.source import Source

_FIELD = re.compile(r"#[ \t]*nbr[ \t]+(?:Nodes|Factors)\b")
_AXES = re.compile(r"^[ \t]*+\d++[ \t]*+#[ \t]*+\{([\d, \t]*+)\}", re.MULTILINE)
# A scope with a comment that could be its variable's name, as a note such as P(B | A) could not.
_NAMED_SCOPE = re.compile(r"^[ \t]*+\d++(?:[ \t]++\d++)++([ \t]*+#[ \t]?)(?![Pp]r?\()[^|\n]++$", re.MULTILINE)
_PYAGRUM_GAP = "   # "
_CLEARER = 1000  # how many times nearer to 1 pgmpy's sums must be, where the standard's could be rounded ones
_FLOAT_ERROR = 1e-7  # of a sum, in single precision


def field_scopes(source: Source, scopes: list[list[int]]) -> list[list[int]]:
    """The scopes of a MARKOV file, each in the order of its table's axes.

    pyAgrum lists a scope in no order. A comment after the table's size has the variables, the fastest first.
    """
    if "#" not in source.text or not (mark := _FIELD.search(source.text)):
        return scopes
    comments = list(_AXES.finditer(source.text))
    if len(comments) != len(scopes):
        cause = f"pyAgrum gives the order of each table in a comment, but {len(scopes)} tables have {len(comments)}"
        advice = "if the tables are in the standard order, remove the comments that begin with nbr"
        raise InputError(f"{cause}; {advice}", source.place(source.line_at(mark.start())))
    ordered = []
    for factor, (scope, comment) in enumerate(zip(scopes, comments, strict=True)):
        axes = comment[1].replace(",", " ").split()
        if sorted(axes) != sorted(map(str, scope)):
            cause = f"pyAgrum's comment on factor {factor} does not list the variables of its scope, {scope}"
            raise InputError(cause, source.place(source.line_at(comment.start())))
        ordered.append(list(map(int, reversed(axes))))
    return ordered


def conditionals(
    source: Source, sizes: list[int], scopes: list[list[int]], members: list[list[int]], stacks: list[Floats]
) -> list[Floats]:
    """The log tables of a BAYES file in the standard order. Each stack has those of one shape, its `members`.

    pyAgrum's first parent changes fastest, after the child. pgmpy's does too, but its child changes slowest.
    """
    children = [scope[-1] if scope else -1 for scope in scopes]
    network = sorted(children) == list(range(len(sizes)))
    gaps = _NAMED_SCOPE.findall(source.text) if "#" in source.text else []
    if network and children == sorted(children) and len(gaps) == len(scopes):
        reordered = [_reversed(stack, stack.ndim - 2) for stack in stacks]
        if set(gaps) == {_PYAGRUM_GAP}:
            stacks, network = reordered, False  # which settles the order
        elif _differ(stacks, reordered):
            advice = "if pyAgrum wrote the file, put three spaces before each #, as it does"
            warn(
                f"the comments are like pyAgrum's, but the tables are read in the standard order; {advice}",
                source.name,
            )
    error = _worst_error(stacks)
    if network:
        reordered = [_reversed(stack, stack.ndim - 1) for stack in stacks]
        if _worst_error(reordered) <= ROW_TOLERANCE:
            # A root's table is the same in both orders, so its rounding says nothing.
            standard, other = (_worst_error([s for s in own if s.ndim > 2]) for own in (stacks, reordered))
            if standard > min(ROW_TOLERANCE, _CLEARER * max(other, _FLOAT_ERROR)):
                return reordered
            if _has_pgmpy_layout(source, sizes) and _differ(stacks, reordered):
                cause = "the rows sum to 1 in both the standard order and pgmpy's, and are read in the standard one"
                warn(f"{cause}; if pgmpy wrote the file, save the network as BIF", source.name)
    if error > ROW_TOLERANCE:
        group = int(np.argmax([_worst_error([stack]) for stack in stacks]))
        sums = _sums(stacks[group]).reshape(len(members[group]), -1)
        table, row = np.unravel_index(np.abs(sums - 1).argmax(), sums.shape)
        cause = "the BAYES tables are conditional distributions in neither the standard order nor pgmpy's"
        example = f"a row of factor {members[group][table]} sums to {sums[table, row]:.6g}"
        warn(f"{cause} ({example}); they are taken as written, as under MARKOV", source.name)
    return stacks


def _reversed(stack: Floats, count: int) -> Floats:
    """The tables, given that their entries were written with the first `count` variables in reverse."""
    axes = [0, *range(count, 0, -1), *range(count + 1, stack.ndim)]
    return np.ascontiguousarray(stack.reshape([stack.shape[axis] for axis in axes]).transpose(axes))


def _sums(stack: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.exp(stack).sum(-1) if stack.ndim > 1 else np.exp(stack)


def _worst_error(stacks: list[Floats]) -> float:
    return max((float(np.abs(_sums(stack) - 1).max()) for stack in stacks), default=0.0)


def _differ(stacks: list[Floats], others: list[Floats]) -> bool:
    return not all(map(np.array_equal, stacks, others))


def _has_pgmpy_layout(source: Source, sizes: list[int]) -> bool:
    """Whether the sizes are sorted as text, each table is on one line, and only the scopes end in an empty one."""
    text = source.text.strip()
    lines = text.count("\n") + 1
    return sizes == sorted(sizes, key=str) and lines == 5 + 3 * len(sizes) and text.count("\n\n") == 1
