"""The models, as Equinox modules whose leaves are their real numbers. Each extends a plain record."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from lifted_jax._errors import InputError, shown
from lifted_jax._formats import read as formats
from lifted_jax._formats.data import as_array, with_data, with_rows
from lifted_jax._formats.edits import with_atoms, with_parfactor, without_atoms
from lifted_jax._formats.mln.reader import read_mln
from lifted_jax._formats.options import Options
from lifted_jax._formats.source import Paths, Source
from lifted_jax._formats.tables import is_frame
from lifted_jax._models import factor_graph, mln
from lifted_jax._models.model import Model
from lifted_jax._models.record import rebuilt
from lifted_jax._models.theory import Theory
from lifted_jax._models.values import Frozen, Values, as_values
from lifted_jax._models.variable_names import VariableNames
from lifted_jax._public.leaves import float64_on_host
from lifted_jax._queries.posteriors import with_posteriors


@float64_on_host
class MLN(mln.MLN, eqx.Module):
    """Weighted first-order formulas over finite domains, with evidence.

    A world scores the sum of weight × true groundings. The leaves of this pytree are `weights`, one
    for each soft formula, and the log-odds of the soft evidence. Make one with `MLN.parse` or
    `lifted_jax.read`; the `with_` methods return changed copies.
    """

    weights: Float[Values, " formulas"]
    _log_odds: dict[str, Float[Values, " atoms"]]
    _theory: Theory = eqx.field(static=True)

    @staticmethod
    def parse(
        text: str,
        *,
        query: str | Iterable[str] | None = None,
        open: str | Iterable[str] = (),
        closed: str | Iterable[str] = (),
        semantics: str | None = None,
        dialect: str | None = None,
    ) -> "MLN":
        """Reads a model in Alchemy's syntax. The options are those of `lifted_jax.read`."""
        if not isinstance(text, str):
            raise InputError(f"parse takes a model's text, not {shown(text)}; lifted_jax.read takes a path")
        options = Options(query, open, closed, semantics, dialect)
        return as_module(with_posteriors(read_mln([Source.of("<text>", text)], [], options)))

    def with_data(
        self,
        facts: Mapping[str, Any] | None = None,
        probabilities: Mapping[str, Any] | None = None,
        strict: bool = False,
        *,
        values: Mapping[str, Any] | None = None,
    ) -> "MLN":
        """Adds evidence from frames, dicts or rows, by label and never by position. A missing value is refused.

        Args:
            facts: For each predicate, a frame with a column for each argument, whose rows are true. One more
                column gives each row's truth. Booleans can also be laid out as `probabilities` are.
            probabilities: For each predicate, soft evidence: a Series with an index level for each argument,
                or a frame with the last argument across. 0 and 1 are facts.
            strict: Whether to refuse a new constant. Otherwise it joins its domain, and each `+` gets a
                formula for it.
            values: For each real predicate, numbers in the layouts of `probabilities`. They replace the earlier
                numbers of their atoms.
        """
        return as_module(with_data(self, facts, probabilities, strict, values))

    def with_soft_evidence(self, predicate: str, log_odds: Any) -> "MLN":
        """Replaces a predicate's soft evidence by an array with an axis for each argument.

        A Series, a dict, or a frame with the last argument across is read by label. Other atoms then get 0.
        """
        labelled = is_frame(log_odds) or isinstance(log_odds, Mapping)
        model, log_odds = as_array(self, predicate, log_odds) if labelled else (self, log_odds)
        return as_module(mln.MLN.with_soft_evidence(model, predicate, log_odds))

    def with_evidence(
        self, predicate: str | Mapping[str, Any], *, true: Any = None, false: Any = None
    ) -> "MLN":
        """Sets atoms, as in `with_evidence({"Smokes(Ann)": True})`, or adds facts about one predicate.

        A mapping replaces what was known of its atoms, and changes no other atom but their `!` rivals.

        After a predicate, `true` and `false` each take rows of constants, or a mask: a Boolean array with an
        axis for each argument, or a Boolean Series or frame, which is read by label. These must agree with the
        earlier facts. A new constant joins the end of its domain. An integer is a position only in a domain
        that has constants, of which none is a number.
        """
        if isinstance(predicate, str):
            return as_module(with_rows(self, predicate, true, false))
        if not hasattr(predicate, "items") or true is not None or false is not None:
            raise InputError("give a mapping from atoms to truths, or a predicate with true= or false=")
        return as_module(with_atoms(self, predicate))

    def without_evidence(self, *atoms: str | Iterable[str]) -> "MLN":
        """Retracts hard evidence. Soft evidence stays.

        An atom, or a pattern such as `Knows(Ann, x)`, becomes unknown even if its predicate is closed.
        A predicate's name drops all of its facts, so that new ones can take their place: one that is
        declared closed is then false everywhere. With no argument, that is done to every predicate.
        """
        every = [name for name, declared in self._theory.predicates.items() if declared.is_logical]
        return as_module(without_atoms(self, atoms or every))

    def with_table(self, terms: Sequence[str], log_table: Any) -> "MLN":
        """Adds a parfactor: each grounding of the terms scores an entry of the table.

        A term is a formula such as `Knows(x, y)`, with an axis for false and true, or a counting term
        such as `#x[Knows(x, y)]`, whose axis is the count; its last entry also serves larger counts.
        Each finite entry becomes a weight, and each -inf a hard formula.
        """
        return as_module(
            with_parfactor(self, terms, np.asarray(as_values(log_table, "log_table", zeros=True)))
        )


@float64_on_host
class Factors(factor_graph.Factors, eqx.Module):
    """Factors of one shape.

    `scopes` has a row of variables for each factor. `log_tables` has an axis for each column of
    `scopes`, after a first axis over the factors; without that axis, they all share one table.
    An entry of -inf forbids its states.
    """

    log_tables: Float[Values, "*shape"]
    _scopes: Frozen = eqx.field(static=True)
    _is_evidence: bool = eqx.field(static=True)

    __init__ = factor_graph.Factors.__init__


@float64_on_host
class Cardinality(factor_graph.Cardinality, eqx.Module):
    """A factor on binary variables that scores `log_values[k]` when k of them are 1. It is never a table."""

    log_values: Float[Values, " counts"]
    _scopes: Frozen = eqx.field(static=True)

    __init__ = factor_graph.Cardinality.__init__


@float64_on_host
class FactorGraph(factor_graph.FactorGraph, eqx.Module):
    """Discrete variables, numbered from 0, whose score is a sum of log tables.

    The leaves of this pytree are the tables. `evidence` maps variables to their observed states.
    `query` lists the variables that a result reports, by default all. `names` has a string for each
    variable, and `states` a list of names for each. Evidence and queries then take those, and results use them.
    """

    factors: tuple[factor_graph.Factors | factor_graph.Cardinality, ...]
    _sizes: Frozen = eqx.field(static=True)
    _observed: Frozen = eqx.field(static=True)
    _query: Frozen | None = eqx.field(static=True)
    _names: VariableNames = eqx.field(static=True)

    __init__ = factor_graph.FactorGraph.__init__

    def with_soft_evidence(self, variable: int | str, log_likelihoods: Any) -> "FactorGraph":
        """Replaces a variable's soft evidence, which adds a log-likelihood to the score of each state.

        They are an array in the order of the states, or a mapping or Series from every state. -inf rules one out.
        """
        return as_module(factor_graph.FactorGraph.with_soft_evidence(self, variable, log_likelihoods))


def as_module(model: Model) -> Any:
    if isinstance(model, mln.MLN):
        return rebuilt(MLN, vars(model))
    kinds = (Factors if isinstance(group, factor_graph.Factors) else Cardinality for group in model.factors)
    return rebuilt(
        FactorGraph, vars(model) | {"factors": tuple(map(rebuilt, kinds, map(vars, model.factors)))}
    )


def _texts(query: Any) -> list[str]:
    """A query's names, or its variables' numbers as text."""
    given = query if isinstance(query, Iterable) and getattr(query, "ndim", 1) else [query]
    return [str(item) if isinstance(item, str) else shown(item) for item in given]


def read(
    model: Paths,
    evidence: Paths | None = None,
    *,
    query: str | Iterable[str] | Iterable[int] | None = None,
    open: str | Iterable[str] = (),
    closed: str | Iterable[str] = (),
    semantics: str | None = None,
    dialect: str | None = None,
) -> MLN | FactorGraph:
    """Reads a UAI, BIF, XMLBIF, CNF, WFOMC or Forclift file, or MLN files as one model, plain or gzipped.

    A file from `write` records these options, and those given here override it.

    Args:
        model: A path or several. The content decides the format, not the name.
        evidence: Databases, or a factor graph's evidence files, which are merged.
        query: Predicates and atoms, or a factor graph's variables; `"@path"` reads them from a
            file. With a query, a predicate that has evidence and is not queried is closed, except
            in Tuffy's and pracmln's dialects.
        open: Predicates whose unlisted atoms are unknown, whatever the other rules say.
        closed: Predicates whose unlisted atoms are false, whatever the other rules say.
        semantics: `"formula"` makes each formula one feature. `"alchemy"` shares its weight among its
            clauses, and is the default in the dialects `"alchemy"` and `"lomrf"`.
        dialect: `"alchemy"`, `"tuffy"`, `"pracmln"` or `"lomrf"`, to read the files as that tool does.
            By default, syntax that only one tool has chooses that tool, which `"none"` prevents.
            docs/formats.md has what each changes.

    Raises:
        InputError: With the file, the line and the cause.
    """
    listed = query if query is None or isinstance(query, str) else _texts(query)
    options = Options(listed, open, closed, semantics, dialect)
    return as_module(with_posteriors(formats.read(model, evidence, **vars(options))))
