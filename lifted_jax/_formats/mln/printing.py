"""A parsed formula as text that reads back the same."""

from typing import Any

from lifted_jax._formats.mln.terms import ARITHMETIC, RELATIONS, Call
from lifted_jax._models import logic
from lifted_jax._models.logic import Atom, Count, Exists, Iff, Not, Or


def plain_name(word: str) -> str:
    """A name that can be written for a quantified variable."""
    return word if word[0] == '"' else word.replace(" ", "__")


def text_of(tree: Any, nested: bool = False) -> str:
    """Prints a formula's tree, or a term."""
    match tree:
        case Atom(name, terms) | Call(name, terms):
            if name not in (*RELATIONS, *ARITHMETIC):
                return (
                    f"{name}({', '.join(map(text_of, terms))})" if terms or isinstance(tree, Call) else name
                )
            text = f" {name} ".join(text_of(term, True) for term in terms)
        case Not(Or(parts)):
            text = " ^ ".join(text_of(logic.negate(part), True) for part in parts)
        case Not(body):
            return f"!{text_of(body, True)}"
        case Or(parts):
            text = " v ".join(text_of(part, True) for part in parts)
        case Iff(left, right):
            text = f"{text_of(left, True)} <=> {text_of(right, True)}"
        case Count(bound, body, low, high):
            test = f"= {low}" if low == high else f">= {low}" if low else f"< {high + 1}"
            text = f"#{', '.join(map(plain_name, bound))}[{text_of(body)}] {test}"
        case Exists(bound, body):
            text = f"EXIST {', '.join(map(plain_name, bound))} {text_of(body)}"
        case _:
            return plain_name(tree)
    return f"({text})" if nested else text
