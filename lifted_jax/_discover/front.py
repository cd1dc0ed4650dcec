"""The run behind `discover`, which takes databases to a model with rules of its own."""

import math
import numbers
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from lifted_jax._discover.averaging import averaged
from lifted_jax._discover.records import Found, Paths, Target
from lifted_jax._discover.records import Rule as Term
from lifted_jax._discover.schema import Graph, Schema, Worlds, readable
from lifted_jax._discover.search import search
from lifted_jax._discover.writing import Writer, real_terms
from lifted_jax._errors import InputError, LimitError, argument, check_number, shown
from lifted_jax._formats.mln.declarations import Declarations
from lifted_jax._formats.mln.query import items
from lifted_jax._formats.mln.rules import with_rules
from lifted_jax._formats.mln.vocabulary import Vocabulary
from lifted_jax._learn.databases import prepared, read
from lifted_jax._learn.fit import asking, listed_databases, predicted, prepare, train, unconverged
from lifted_jax._models.derivations import settled
from lifted_jax._models.mln import MLN
from lifted_jax._models.names import nearest
from lifted_jax._models.theory import TRUE, Rule, Theory
from lifted_jax._progress import progress_bar
from lifted_jax._public.models import as_module
from lifted_jax._runtime.clock import Clock, OutOfTime
from lifted_jax._solve import tuning

_PLACE, _TWIN = "a discovered rule", "a discovered equivalence"


def discover(
    rules: MLN,
    data: Any,
    *,
    query: str | Iterable[str] | None = None,
    per: str | Iterable[str] = (),
    listed: bool | None = None,
    time_limit: float = 60.0,
    seed: int = 0,
    progress: bool = False,
) -> Any:
    """A model with rules and weights that predict the query, found in the data.

    The bodies of the rules are chains of up to three facts, attributes and degrees. They read only what is listed as
    true. The formulas come by head, with its base rate and strongest short rules first.

    Args:
        rules: The declarations. Any formulas are kept, and are weighed together with the new ones.
        data: One database or several, as `learn` takes them.
        query: The predicates to predict. The model keeps them as its query, and the others stay closed.
        per: The types whose constants may appear in rules, as they would with `+`. Those of a predicted `!`
            argument always may.
        listed: Whether rules may read the listed facts of the predicted predicates, as suits the completion of one
            graph. By default they may, unless there are several databases and other predicates to predict from.
        time_limit: Seconds from this call.
        progress: Whether to show a progress bar.
    """
    return as_module(discovered(rules, data, query, per, listed, seed, Clock(time_limit), progress))


def discovered(
    model: Any,
    data: Any,
    query: str | Iterable[str] | None,
    per: str | Iterable[str] | None,
    listed: bool | None,
    seed: int,
    clock: Clock,
    bar: bool | None,
) -> MLN:
    """Checks the arguments of `discover`, and runs it."""
    if not isinstance(model, MLN):
        example = "lj.MLN.parse('Fact(entity, relation, entity)')"
        raise InputError(f"rules are found for a Markov logic network, such as {example}, not {shown(model)}")
    check_number("the time limit", clock.limit, 0)
    clock.limit = min(clock.limit, tuning.LONGEST_SEARCH)
    check_number("the seed", seed, 0, numbers.Integral)
    theory, query = model._theory, None if query is None else list(items(query))
    learned, kinds, databases = _heads(theory, query), _types(theory, per), listed_databases(data, "data")
    terms = [Rule(text, False, 0.0, _PLACE) for text in real_terms(theory, learned, kinds)]
    with progress_bar(clock, bar) as show:
        try:
            show("reading")
            worlds, labels = _worlds(model, databases, learned, kinds, clock)
            if listed is None:
                others = (worlds.atoms(own.name, TRUE) for own in readable(theory, learned))
                listed = len(worlds.databases) == 1 or not (terms or any(map(len, others)))
            graphs = Schema(worlds, learned, kinds, listed, clock).graphs()
        except OutOfTime:
            raise InputError(f"the time ran out before the search; raise {argument('time_limit')}") from None
        # The search fits each atom by itself, and knows of no formula but its own.
        needs_fit = bool(theory.rules or terms) or any(theory.predicates[name].exclusive for name in learned)
        found = _searched(graphs, tuning.SEARCH_SHARE if needs_fit else 1.0, seed, clock, show)
        show("writing the rules")
        model = model._with(_theory=replace(theory, labels=labels))
        model = asking(_with_found(model, worlds, learned, graphs, found, terms), learned, query)
        return _fitted(model, databases, query, seed, clock, show) if needs_fit else settled(model)


def _heads(theory: Theory, query: list[str] | None) -> list[str]:
    if not (theory.query if query is None else query):
        raise InputError(f"name the predicates to find rules for ({argument('query', flag='-q')})")
    learned = predicted(theory, query, False)
    for own in map(theory.predicates.__getitem__, learned):
        if not own.types:
            raise InputError(f"rules are found for predicates with arguments, and {own.name} has none")
        if own.lists or own.name in theory.defined:
            raise InputError(f"{own.name} follows from other atoms, so there are no rules to find for it")
    return learned


def _types(theory: Theory, per: str | Iterable[str] | None) -> list[str]:
    given = (
        [] if per is None else [per] if isinstance(per, str) or not isinstance(per, Iterable) else list(per)
    )
    if not all(isinstance(own, str) for own in given):
        raise InputError(f"{argument('per')} takes the names of types, not {shown(per)}")
    for kind in (kinds := items(given)):
        if kind not in theory.domains:
            cause = f"{argument('per')} names {kind!r}, which is no type of the model"
            raise InputError(cause + nearest(kind, theory.domains))
    return kinds


def _worlds(
    model: MLN, databases: list[Any], learned: list[str], per: list[str], clock: Clock
) -> tuple[Worlds, dict[str, dict[str, Any]]]:
    """The databases, and the labels that Python gave to the constants that rules may name."""
    theory, given = model._theory, list(read(model, databases, learned, clock))
    heads = [theory.predicates[name] for name in learned]
    named = dict.fromkeys([*per, *(own.types[axis] for own in heads for axis in own.exclusive)])
    labels = {kind: dict(own) for kind, own in theory.labels.items()}
    for own in given:
        for kind in named.keys() & own.data._theory.labels.keys():
            labels.setdefault(kind, {}).update(own.data._theory.labels[kind])
    return Worlds(theory, [prepared(theory, own, learned) for own in given], named), labels


def _searched(
    graphs: list[Graph], share: float, seed: int, clock: Clock, show: Callable[[str], None]
) -> list[Found]:
    """Searches the graphs in turn, in a share of the time that writing the rules will leave."""
    left = sum(len(graph.targets) for graph in graphs)
    writing = min(left * tuning.WRITING_A_HEAD, clock.remaining * tuning.MOST_WRITING_SHARE)
    until, results = (1 - share) * clock.remaining + writing, []

    def report(found: Found) -> None:
        count = sum(len(own.rules) for own in (*results, found))
        show(f"{count:,} rules, {found.held_out:.3f} nats a held-out fact")

    def run(graph: Graph, targets: Sequence[Target], seconds: float, seed: int) -> Found:
        blocks = graph.blocks
        problem = list(map(len, blocks)), graph.relations, targets, graph.conditions
        several = blocks if len(graph.worlds.databases) > 1 else None
        return search(*problem, blocks=several, seconds=seconds, seed=seed, progress=report)

    # The search is sized by its seconds, so those are rounded, and a seed gives the same rules again.
    unit = clock.limit / tuning.TIME_UNITS
    for number, graph in enumerate(graphs):
        seconds = max(clock.remaining - until, 0.0)
        results.append(
            averaged(
                partial(run, graph),
                graph.relations,
                graph.targets,
                seconds / (len(graphs) - number) // unit * unit,
                seed,
            )
        )
    # A head with no false atom is not searched either.
    if (missed := left - sum(found.searched for found in results)) and clock.remaining < until + 2 * unit:
        cause = (
            f"the time ran out with {missed:,} of {left:,} heads not searched, which have only a base rate"
        )
        warnings.warn(f"{cause}; raise {argument('time_limit')}", RuntimeWarning, stacklevel=4)
    return results


def _sources(theory: Theory, learned: list[str]) -> Mapping[str, str]:
    """The name of the `listed` predicate for each that is not closed."""
    sources = {own.lists: name for name, own in theory.predicates.items() if own.lists}
    names = [name for name in theory.predicates if name in learned or name in theory.declared_open]
    for name in (name for name in names if name not in sources):
        source = f"{'Listed' if name[0].isupper() else 'listed'}{name[0].upper()}{name[1:]}"
        while source in theory.predicates or source in sources.values():
            source += "_"
        sources[name] = source
    return {name: sources[name] for name in names}


def _with_twins(graph: Graph, rules: list[Term]) -> Iterator[tuple[Term, str]]:
    """Yields the rules with their places, and after each base rate a rule for each twin of its head.

    Each takes the base rate to the odds of Laplace's rule of succession.
    """
    for rule in rules:
        yield rule, _PLACE
        for step in sorted(graph.twins.get(rule.target, ())) if rule.body is None else ():
            odds = len(graph.relations[rule.target].pairs) + 1
            yield Term(rule.target, Paths((step,), 1), math.log(odds) - rule.weight), _TWIN


def _with_found(
    model: MLN, worlds: Worlds, learned: list[str], graphs: list[Graph], found: list[Found], terms: list[Rule]
) -> MLN:
    """The model with the rules that were found after its own, and with the declarations that they need."""
    theory, sources = model._theory, _sources(model._theory, learned)
    vocabulary, rules, known = (
        Vocabulary.of(theory),
        list(theory.rules),
        {*model.formulas, *(own.text for own in theory.rules)},
    )
    declarations = Declarations(vocabulary)
    for kind, names in worlds.names.items():
        for name in names:
            vocabulary.position(kind, name)
    for graph, own in zip(graphs, found, strict=True):
        writer = Writer(graph, sources)
        for rule, place in _with_twins(graph, own.rules):
            if (text := writer.formula(rule)) and theory.semantics == "alchemy":
                text = f"[{text}]"  # so that it stays one feature
            if text and text not in known:
                rules.append(Rule(text, False, float(rule.weight), place))
        for name in (name for name in sources if name in writer.read):
            declarations.listed(sources[name], name, _PLACE)
    rules += [term for term in terms if term.text not in known]
    derivations = (*declarations.listings, *theory.derivations)
    theory = replace(theory, predicates=vocabulary.predicates, derivations=derivations)
    model = with_rules(model._with(_theory=theory), rules, vocabulary)
    return model.with_weights(model.weights)  # a formula that had no weight now has 0


def _fitted(
    model: MLN,
    databases: list[Any],
    query: list[str] | None,
    seed: int,
    clock: Clock,
    show: Callable[[str], None],
) -> MLN:
    """The model with all its weights learned together."""
    show(f"weighing {len(model.weights):,} formulas")
    rules = list(model._theory.rules)
    kept = [
        rule for rule in rules if rule.place != _TWIN
    ]  # a twin would leave nothing for the others to explain
    try:
        part = with_rules(model, kept, Vocabulary.of(model._theory)) if kept != rules else model
        training = prepare(part, databases, query, False, None, False, seed, clock)
        part, report = train(training, "auto", None, None, False, False)
        if not report.converged:
            warnings.warn(unconverged(report, clock), RuntimeWarning, stacklevel=4)
        return with_rules(part, rules, Vocabulary.of(part._theory)) if kept != rules else part
    except InputError as error:
        if clock.remaining > 0 and not isinstance(error, LimitError):
            raise
        cause = "the given formulas keep their weights, and the others have those of the search"
        warnings.warn(f"{cause}, since {error}", RuntimeWarning, stacklevel=4)
        return settled(model)
