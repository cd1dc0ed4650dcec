"""WFOMC's linear order and its predecessor relations, as hard formulas.

The order is unknown, so each of the n! orders has worlds of its own. Lifted counting recognises these formulas.
"""

import re

from lifted_jax._formats.translation import Translation

_ORDER, _CIRCULAR = "LEQ", "CIRCULAR_PRED"
_PREDECESSOR = re.compile(r"PRED(\d{0,9})")
_AXIOMS = "LEQ(x, x)", "x = y v (LEQ(x, y) <=> !LEQ(y, x))", "LEQ(x, y) ^ LEQ(y, z) => LEQ(x, z)"
_BETWEEN = "#z[LEQ(x, z) ^ LEQ(z, y)]"
_WRAPS = "x != y ^ (FORALL z (LEQ(y, z) ^ LEQ(z, x)))"


def add_order(translation: Translation, kind: str, line: int) -> None:
    """Adds the axioms, if the model has any of the order's predicates."""
    names = [
        name for name in translation.predicates if name in (_ORDER, _CIRCULAR) or _PREDECESSOR.fullmatch(name)
    ]
    for name in names:
        if len(translation.predicates[name]) != 2:
            cause = f"{name} belongs to WFOMC's linear order, and takes 2 arguments"
            raise translation.error(f"{cause}; if it is an ordinary predicate, rename it", line)
    if names:
        translation.predicate(_ORDER, (kind, kind), line)
        for axiom in _AXIOMS:
            translation.hard(axiom, line)
    for name in names:
        if match := _PREDECESSOR.fullmatch(name):
            if not (steps := int(match[1] or 1)):
                raise translation.error(f"{name} is no predecessor; they begin at PRED1", line)
            translation.hard(f"{name}(x, y) <=> {_BETWEEN} = {steps + 1}", line)
        elif name == _CIRCULAR:
            translation.hard(f"{name}(x, y) <=> ({_BETWEEN} = 2 v ({_WRAPS}))", line)
