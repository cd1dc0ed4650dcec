"""Factor graphs: discrete variables, log tables over them, and observed states."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from lifted_jax import _tables
from lifted_jax._arrays import Floats, Ints
from lifted_jax._errors import Contradiction, InputError
from lifted_jax._models.record import Record
from lifted_jax._models.values import Frozen, Values, as_indices, as_values, is_traced
from lifted_jax._models.variable_names import VariableNames


class Factors(Record):
    """Factors of one shape, with a table each or one that they share."""

    log_tables: Values
    _scopes: Frozen
    _is_evidence: bool  # whether `with_soft_evidence` made them, and so may replace them

    def __init__(self, scopes: Any, log_tables: Any) -> None:
        scopes = as_indices(scopes, "scopes")
        tables = as_values(log_tables, "log_tables", zeros=True)
        if scopes.ndim != 2:
            raise InputError(f"scopes needs a row of variables for each factor, not shape {scopes.shape}")
        count, arity = scopes.shape
        if tables.ndim != arity and (tables.ndim != arity + 1 or len(tables) != count):
            needed = f"one table with {arity} axes, or {count} such tables"
            raise InputError(f"{count} scopes of {arity} variables need {needed}, not shape {tables.shape}")
        self.log_tables = tables
        self._is_evidence = False
        self._scopes = Frozen(scopes)

    @property
    def scopes(self) -> Ints:
        return self._scopes.array

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.log_tables.shape[self.log_tables.ndim - self.scopes.shape[1] :]

    @property
    def _count(self) -> int:
        return len(self.scopes)

    @property
    def _rows(self) -> Floats:
        """Each table, flattened: one for each factor, or one that they share."""
        return np.reshape(self.log_tables, (-1, math.prod(self._shape)))[: self._count]


class Cardinality(Record):
    """A factor that scores how many of its binary variables are 1."""

    log_values: Values
    _scopes: Frozen

    def __init__(self, scope: Any, log_values: Any) -> None:
        scope = as_indices(scope, "scope")
        values = as_values(log_values, "log_values", zeros=True)
        if scope.ndim != 1 or len(np.unique(scope)) < max(len(scope), 1):
            raise InputError("the scope of a cardinality factor must be a list of distinct variables")
        if values.shape != (len(scope) + 1,):
            cause = f"{len(scope)} variables need {len(scope) + 1} log_values, not shape {values.shape}"
            raise InputError(cause)
        self.log_values = values
        self._scopes = Frozen(scope)

    @property
    def scope(self) -> Ints:
        return self._scopes.array

    _count = 1

    @property
    def _rows(self) -> Floats:
        return np.reshape(self.log_values, (1, -1))


class FactorGraph(Record):
    """Discrete variables whose score is a sum of log tables."""

    factors: tuple[Factors | Cardinality, ...]
    _sizes: Frozen
    _observed: Frozen  # a state for each variable, or -1
    _query: Frozen | None
    _names: VariableNames

    def __init__(
        self,
        domain_sizes: Any,
        factors: Iterable[Factors | Cardinality],
        *,
        evidence: Mapping[Any, Any] | None = None,
        query: str | Iterable[int | str] | None = None,
        names: Iterable[str] | None = None,
        states: Iterable[Iterable[Any]] | None = None,
    ) -> None:
        sizes = as_indices(domain_sizes, "domain_sizes")
        if sizes.ndim != 1 or (sizes < 1).any():
            raise InputError("domain_sizes must be a list of positive integers")
        self.factors = tuple(factors)
        self._sizes = Frozen(sizes)
        for number, group in enumerate(self.factors):
            if not isinstance(group, Factors | Cardinality):
                cause = f"factors must be a list of Factors and Cardinality, not of {type(group).__name__}"
                raise InputError(cause)
            _check_variables(group._scopes.array, len(sizes), f"group {number} of the factors")
            if isinstance(group, Cardinality):
                if (sizes[group.scope] != 2).any():
                    raise InputError(f"the cardinality factor at {number} needs variables with two states")
                continue
            misfits = group.scopes[(sizes[group.scopes] != np.array(group._shape, int)).any(1)]
            if len(misfits):
                cause = f"variables {misfits[0].tolist()} have {sizes[misfits[0]].tolist()} states"
                raise InputError(f"{cause}, but their table in group {number} has shape {group._shape}")
        self._names = VariableNames.of(sizes, names, states)
        self._observed = self._observe(np.full(len(sizes), -1), {} if evidence is None else evidence)
        asked = [] if query is None else [query] if isinstance(query, str) else query
        by_name = self._names.has_numbered_variables
        numbered = (self._variable(key) if by_name or isinstance(key, str) else key for key in asked)
        listed = as_indices(list(dict.fromkeys(numbered)), "the query")
        _check_variables(listed, len(sizes), "the query")
        self._query = None if query is None else Frozen(listed)

    @property
    def domain_sizes(self) -> Ints:
        return self._sizes.array

    @property
    def names(self) -> tuple[str, ...] | None:
        """Each variable's name, or None if they have only numbers."""
        return self._names.variables

    @property
    def states(self) -> tuple[tuple[Any, ...], ...] | None:
        """The names of each variable's states, in the order of a table's axis, or None if they have only numbers."""
        return self._names.states

    @property
    def tables(self) -> tuple[Values, ...]:
        """The log tables of each group of factors."""
        return tuple(f.log_tables if isinstance(f, Factors) else f.log_values for f in self.factors)

    def with_tables(self, tables: Sequence[Any]) -> Self:
        """Replaces `tables` by arrays of the same shapes."""
        new = [as_values(table, "log_tables", zeros=True) for table in tables]
        shapes = [table.shape for table in self.tables]
        given = [table.shape for table in new]
        if shapes != given:
            raise InputError(f"the graph needs a list of tables with shapes {shapes}, not {given}")
        factors = [
            group._with(log_tables=table) if isinstance(group, Factors) else group._with(log_values=table)
            for group, table in zip(self.factors, new, strict=True)
        ]
        return self._with(factors=tuple(factors))

    def with_evidence(self, evidence: Mapping[Any, Any]) -> Self:
        """Adds observed states, by name or by number.

        An integer is a position only where no name is a number, and True is the state that means true or yes.
        Evidence with a name replaces what was known of its variable. Numbers alone must agree with that.
        """
        return self._with(_observed=self._observe(self._observed.array, evidence))

    def with_soft_evidence(self, variable: int | str, log_likelihoods: Any) -> Self:
        """Replaces a variable's soft evidence, which is a row in a group of factors of its own."""
        number = self._variable(variable)
        row = self._log_likelihoods(number, log_likelihoods)
        # Variables of one size share a group, so that the program that is compiled does not grow with their number.
        kinds = [isinstance(f, Factors) and f._is_evidence and f._shape == row.shape for f in self.factors]
        place = kinds.index(True) if any(kinds) else len(kinds)
        scope, table = np.array([number]), row[None]
        if any(kinds):
            earlier, rows = self.factors[place]._scopes.array[:, 0], self.tables[place]
            xp = sys.modules["jax"].numpy if is_traced((row, rows)) else np
            scope, first = np.unique(np.append(scope, earlier), return_index=True)
            table = xp.concatenate([table, rows])[first]
        group = Factors(scope[:, None], table)._with(_is_evidence=True)
        return self._with(factors=(*self.factors[:place], group, *self.factors[place + 1 :]))

    def _log_likelihoods(self, variable: int, given: Any) -> Values:
        size, name = int(self.domain_sizes[variable]), self._names.variable_label(variable)
        what = f"the soft evidence on variable {name}"
        if hasattr(given, "items"):
            by_state = {self._state(variable, state): value for state, value in given.items()}
            if len(by_state) < len(given):
                raise InputError(f"{what} has two numbers for one state")
            if missing := [state for state in range(size) if state not in by_state]:
                raise InputError(
                    f"{what} leaves out the state {self._names.state_label(variable, missing[0])!r}"
                )
            given = [by_state[state] for state in range(size)]
        row = as_values(given, what, zeros=True)
        if row.shape != (size,):
            raise InputError(
                f"{what} needs a log-likelihood for each of {size} states, not shape {row.shape}"
            )
        if not is_traced(row) and (row == -np.inf).all():
            raise InputError(f"{what} rules out every state")
        return row

    def without_evidence(self, *variables: int | str | Iterable[int | str]) -> Self:
        """Makes variables unobserved, by name or by number. With no argument, it does that to all."""
        names, count = self._names, len(self.domain_sizes)
        observed = self._observed.array.copy() if variables else np.full(count, -1)
        for given in variables:
            keys = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
            observed[[names.variable(key, count) for key in keys]] = -1
        return self._with(_observed=Frozen(observed))

    def _variable(self, key: Any) -> int:
        """The position of the variable that a user's key stands for."""
        return self._names.variable(key, len(self.domain_sizes))

    def _state(self, variable: int, key: Any) -> int:
        """The position of the state that a user's value stands for."""
        return self._names.state(variable, key, int(self.domain_sizes[variable]))

    def _observe(self, observed: Ints, evidence: Mapping[Any, Any]) -> Frozen:
        if not hasattr(evidence, "items"):
            raise InputError(f"the evidence must map variables to states, not be a {type(evidence).__name__}")
        pairs = list(evidence.items())
        variables, states = self._positions(pairs).T
        named = np.array([isinstance(key, str) or isinstance(state, str) for key, state in pairs], bool)
        earlier, observed = observed[variables], observed.copy()
        observed[variables] = states
        if len(twice := variables[observed[variables] != states]):
            name = self._names.variable_label(twice[0])
            raise InputError(f"contradictory evidence: variable {name} is given two states")
        if len(clashing := variables[~named & (earlier >= 0) & (earlier != states)]):
            cause = f"variable {self._names.variable_label(clashing[0])} is observed in two states"
            raise InputError(
                f"contradictory evidence: {cause}; retract the earlier one with without_evidence"
            )
        return Frozen(observed)

    def _positions(self, pairs: list[tuple[Any, Any]]) -> Ints:
        """Variables and their states, as rows. Plain numbers, of which an image has millions, are checked at once."""
        sizes, kinds = self.domain_sizes, {type(part) for pair in pairs for part in pair}
        if self._names == VariableNames() and kinds <= {int, np.int32, np.int64}:
            rows = np.array(pairs).reshape(-1, 2)
            known = (rows >= 0).all() and (rows[:, 0] < len(sizes)).all()
            if known and (rows[:, 1] < sizes[rows[:, 0].astype(np.int64)]).all():
                return rows.astype(np.int64)
        found = [(variable := self._variable(key), self._state(variable, state)) for key, state in pairs]
        return np.array(found, np.int64).reshape(-1, 2)

    def _observing(self, variables: Sequence[int], states: Ints) -> Self:
        """Adds evidence as `with_evidence` does, but by the library's own positions, whatever the names are."""
        observed = self._observed.array.copy()
        if ((observed[variables] >= 0) & (observed[variables] != states)).any():
            raise Contradiction("the evidence rules it out")
        observed[variables] = states
        return self._with(_observed=Frozen(observed))

    def _parts(self) -> list[Values]:
        """The real numbers that potentials are made of."""
        return list(self.tables)

    def _repr_html_(self) -> str:
        def describe(group: Factors | Cardinality) -> str:
            if isinstance(group, Factors):
                return f"tables of shape {group._shape}"
            return f"count of {len(group.scope)} variables"

        return _tables.table(repr(self), ((f._count, describe(f)) for f in self.factors), len(self.factors))

    def __repr__(self) -> str:
        factors = sum(group._count for group in self.factors)
        observed = (self._observed.array >= 0).sum()
        return f"FactorGraph({len(self.domain_sizes)} variables; {factors} factors; {observed} observed)"


def _check_variables(variables: Ints, count: int, what: str) -> None:
    wrong = variables[(variables < 0) | (variables >= count)]
    if len(wrong):
        raise InputError(f"{what} names variable {wrong[0]}, but the variables are 0 to {count - 1}")
