"""Markov logic files, as Alchemy, Tuffy, RockIt, pracmln and LoMRF write them."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from lifted_jax._errors import InputError, shown
from lifted_jax._formats import forclift_mln
from lifted_jax._formats.lexicon import NOTE
from lifted_jax._formats.mln.declarations import Declarations
from lifted_jax._formats.mln.dialects import NONE, Dialect, marked_variables, semantics_of
from lifted_jax._formats.mln.includes import Includes
from lifted_jax._formats.mln.marks import chosen
from lifted_jax._formats.mln.query import parse_query, predicates_in
from lifted_jax._formats.mln.rules import with_rules
from lifted_jax._formats.mln.settings import Settings
from lifted_jax._formats.mln.statements import Statements
from lifted_jax._formats.mln.vocabulary import Vocabulary
from lifted_jax._formats.options import Choice, Options
from lifted_jax._formats.source import Source
from lifted_jax._models.derivations import settled, stated
from lifted_jax._models.logic import Atom
from lifted_jax._models.mln import MLN
from lifted_jax._models.probabilities import regrown, restored
from lifted_jax._models.theory import SEMANTICS, TRUE, GivenProbabilities, Theory


def read_mln(sources: list[Source], databases: list[Source], options: Options) -> MLN:
    """The model files as one, with the databases merged."""
    if options.semantics not in (None, *SEMANTICS):
        cause = f"unknown semantics {shown(options.semantics)}"
        raise InputError(f"{cause}; choose one of {', '.join(SEMANTICS)}")
    vocabulary, included, settings = Vocabulary(), Includes(sources), Settings()
    restated = forclift_mln.restated(included.statements)
    common = restated or included.statements
    others = [own for own in common if own[2][0] != NOTE[0] or not settings.take(*own)]
    recorded = settings.dialect or (Choice(NONE, "Forclift's syntax") if restated else None)
    choice = chosen(options, recorded, others)
    is_marked = bool(marked_variables(text for _, _, text in others))
    dialect = Dialect(choice.dialect if choice else None, is_marked or "grammar" in settings.choices)
    vocabulary.odd = is_marked or dialect.name == "pracmln"
    # Declarations are read first: declared constants lead their domain, wherever they stand.
    declarations = Declarations(vocabulary)
    others = [statement for statement in others if not declarations.take(*statement)]
    sizes = {kind: len(names) for kind, names in vocabulary.constants.items() if names}
    statements = Statements(declarations, dialect)
    for _, group in itertools.groupby(others, lambda statement: id(statement[0])):
        own = list(group)
        statements.read(own, own[0][0].name in settings.standard)
    statements.finish()
    if not vocabulary.predicates:
        raise InputError("no predicate is declared; is this a model file?", sources[0].name)
    statements.evidence.read(included.databases)
    text_facts, text_domains = statements.evidence.facts(), vocabulary.domains()
    statements.evidence.read(databases)
    statements.evidence.report()
    if fixed := "domains" in settings.choices:
        check_sizes(vocabulary.constants, sizes, sources[0].name)
    for rule in statements.derivations:
        if source := vocabulary.predicates[rule.head.predicate].lists:
            cause = f"{rule.head.predicate} follows the facts that are listed for {source}"
            raise InputError(f"{cause}, so no rule can derive it", rule.body.place)
    for name in statements.scoped:
        vocabulary.predicates[name] = replace(vocabulary.predicates[name], starred=True)

    probabilities = statements.evidence.probabilities
    posteriors = tuple((Atom(key[0], key[1:]), p) for key, (p, _) in probabilities.items() if 0 < p < 1)
    empty = Theory(
        {},
        vocabulary.predicates,
        (),
        soft_offsets=dict(statements.offsets),
        semantics=options.semantics or settings.choices.get("semantics", semantics_of(dialect.name)),
        dialect=dialect.tool,
        dialect_from=choice.cause if choice else None,
        prac_grammar=dialect.prac_grammar,
        first_fact=statements.first_fact,
        text_facts=text_facts,
        declared_types=frozenset(sizes.keys() - settings.growing()),
        fixed_domains=fixed,
        # Tuffy applies datalog before scopes.
        derivations=(
            *declarations.listings,
            *sorted(statements.derivations, key=lambda own: own.status != TRUE),
        ),
        posteriors=posteriors if dialect.name == "pracmln" else (),
    )
    model = statements.evidence.observed(MLN(np.zeros(0), {}, empty))
    model = statements.weighted(with_rules(model, statements.rules(), vocabulary))
    model = _with_probabilities(_with_options(model, options, settings), statements, text_domains)
    if any(rule.clause for rule in statements.derivations):  # the options decide which atoms are unknown
        model = settled(model)
    if posteriors and model._theory.formulas:
        difference = "pracmln takes a probability in a database to fix the marginal, and here it is a prior"
        place = next(place for p, place in probabilities.values() if 0 < p < 1)
        dialect.note_ambiguity("probability", difference, "pracmln", place, likely=False)
    if not choice:
        _note_if_closed(model._theory, dialect)
    dialect.report()
    return model


def check_sizes(domains: Mapping[str, Sequence[str]], sizes: Mapping[str, int], place: str) -> None:
    """Refuses a new constant, in a model whose formulas were written for domains of these sizes."""
    for kind, size in sizes.items():
        for new in domains[kind][size:]:
            cause = f"the evidence names {new}, which is not among the {size:,} constants of {kind}"
            raise InputError(f"{cause}; list it in the domain", place)


def _with_options(model: MLN, options: Options, settings: Settings) -> MLN:
    """The caller's options override those that the files record."""
    theory = model._theory
    opened, closed = predicates_in(options.open, theory), predicates_in(options.closed, theory)
    recorded = settings.predicates("open", theory) - closed, settings.predicates("closed", theory) - opened
    opened, closed = opened | recorded[0], closed | recorded[1]
    for name in sorted(name for name in opened if theory.predicates[name].lists):
        raise InputError(f"{name} is a `listed` predicate, which is always closed")
    if both := opened & closed:
        raise InputError(f"{min(both)} cannot be both open and closed")
    patterns = settings.query(theory) if options.query is None else parse_query(options.query, theory)
    theory = replace(theory, query=patterns, given=settings.predicates("given", theory))
    return model._with(_theory=replace(theory, declared_open=opened, declared_closed=closed))


def _with_probabilities(model: MLN, statements: Statements, domains: Mapping[str, tuple[str, ...]]) -> MLN:
    """Adds the probabilities that the model files record, on their own domains, and those of the databases."""
    if not statements.evidence.probabilities and not statements.probabilities:
        return model
    model = stated(model)
    before = replace(model._theory, domains={kind: domains.get(kind, ()) for kind in model._theory.domains})
    for name, own in statements.probabilities.items():
        values, in_database = map(np.array, zip(*own.values(), strict=True))
        model = restored(
            model, before, name, GivenProbabilities(np.array(list(own), np.int64), values, in_database)
        )
    return settled(statements.evidence.with_priors(regrown(model, before), before.predicates))


def _note_if_closed(theory: Theory, dialect: Dialect) -> None:
    """Notes the predicates with unlisted atoms that a tool would open or close, and this reader would not."""
    for name in ("tuffy", "alchemy"):
        differing = set(theory.closed) ^ set(replace(theory, dialect=name).closed)
        if own := [p for p in theory.predicates if p in differing and _has_unlisted(theory, p)]:
            difference = (
                f"Tuffy and pracmln leave {', '.join(own)} open, and here evidence closes a predicate"
            )
            if name == "alchemy":
                difference = (
                    f"Alchemy closes {', '.join(own)}, and here evidence with a ? closes no predicate"
                )
            dialect.note_ambiguity(name, difference, name, theory.predicates[own[0]].place, likely=False)


def _has_unlisted(theory: Theory, name: str) -> bool:
    facts, exclusive = theory.facts[name], theory.predicates[name].exclusive
    rivals = math.prod(theory.shape(name)[axis] for axis in exclusive)
    return max(len(facts.status), rivals * int((facts.status == TRUE).sum())) < theory.size(name)
