"""LoMRF's definite clauses, by predicate completion: a head is true only if one of its bodies is.

Each clause is also an implication with the clause's own weight. That is LoMRF's "decomposed" completion.
"""

from collections import defaultdict

from lifted_jax._errors import InputError
from lifted_jax._formats.lexicon import is_variable, shorten
from lifted_jax._formats.mln.formula import Parsed
from lifted_jax._formats.mln.printing import text_of
from lifted_jax._formats.mln.terms import edited
from lifted_jax._formats.mln.vocabulary import Vocabulary
from lifted_jax._models.logic import Atom
from lifted_jax._models.theory import Rule


class Completion:
    """Gathers definite clauses, by the predicates of their heads."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._cases: dict[str, list[str]] = defaultdict(list)
        self._places: dict[str, str] = {}

    @property
    def heads(self) -> set[str]:
        return set(self._cases)

    def implication(self, head: str, body: str, place: str) -> str:
        """Takes a clause, and gives it as a formula."""
        atom = Parsed(head, self._vocabulary, place).tree
        if not (isinstance(atom, Atom) and atom.predicate in self._vocabulary.predicates):
            raise InputError(f"the head of a definite clause must be one atom, not {shorten(head)}", place)
        # The head's arguments are a0, a1, ..., and any other variable is bound.
        plain: dict[object, str] = {}
        for i, term in enumerate(atom.terms):
            if isinstance(term, str) and is_variable(term):
                plain.setdefault(term, f"a{i}")
        equal = [
            f"_head{i} = {text_of(term, True)}"
            for i, term in enumerate(atom.terms)
            if plain.get(term) != f"a{i}"
        ]
        case = " ^ ".join([*equal, f"({body})"])
        free = Parsed(case, self._vocabulary, place).free
        names = {
            v: plain.get(v) or (v.replace("_head", "a") if v.startswith("_head") else f"b_{v}") for v in free
        }
        case = edited(case, [(span, names[variable]) for variable, spans in free.items() for span in spans])
        bound = ", ".join(name for name in names.values() if name.startswith("b_"))
        self._cases[atom.predicate].append(f"(EXIST {bound} {case})" if bound else f"({case})")
        self._places.setdefault(atom.predicate, place)
        return f"{body} => {head}"

    def rules(self) -> list[Rule]:
        found = []
        for name, cases in self._cases.items():
            terms = ", ".join(f"a{i}" for i in range(len(self._vocabulary.predicates[name].types)))
            found.append(Rule(f"{name}({terms}) => {' v '.join(cases)}", True, 0.0, self._places[name]))
        return found
