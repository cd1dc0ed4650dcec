"""Beliefs under the names that the user knows. Nothing is listed until it is asked for."""

import itertools
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from lifted_jax._arrays import Ints, join, runs, starts
from lifted_jax._errors import InputError, Refusal, require, within_limits
from lifted_jax._formats.mln.query import as_text, parse_atom
from lifted_jax._models.atoms import OWN_STATE, Atoms
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._models.labels import own_labels
from lifted_jax._models.model import Model
from lifted_jax._models.names import as_argument
from lifted_jax._models.queried import free_shape, instances, queried_atoms
from lifted_jax._models.theory import UNKNOWN
from lifted_jax._solve.beliefs import Beliefs, Layout
from lifted_jax._tables import table

_CHUNK = 65536  # atoms that are labelled at once


class MissingKey(InputError, KeyError):
    def __str__(self) -> str:
        return self.args[0]


class Index:
    """Finds names in a vector of beliefs. Evidence has the place -2 if it is false, and -1 if it is true."""

    def __init__(self, model: Model, atoms: Atoms | None, layout: Layout) -> None:
        self.graph = model if isinstance(model, FactorGraph) else None
        self.atoms = atoms
        self.layout = layout

    def of_atoms(self, name: str, rows: Ints) -> Ints:
        assert self.atoms is not None
        status = self.atoms.relations[name].lookup(rows)
        unknown = status == UNKNOWN
        keys, states = self.atoms.families[name].locate(rows[unknown])
        index = status - 2
        index[unknown] = self.layout.first_state(name, keys) + np.where(states == OWN_STATE, 1, states)
        return index

    def of_variables(self, variables: Ints) -> Ints:
        """The states of each variable, end to end."""
        assert self.graph is not None
        observed = self.graph._observed.array[variables]
        first = np.zeros(len(variables), np.int64)
        first[observed < 0] = self.layout.first_state(None, variables[observed < 0])
        owner, state = runs(0, self.graph.domain_sizes[variables])
        return np.where(observed[owner] < 0, first[owner] + state, (state == observed[owner]) - 2)

    def variable(self, key: Any) -> int:
        assert self.graph is not None
        try:
            return self.graph._variable(key)
        except InputError as error:
            raise MissingKey(str(error)) from None

    def __getitem__(self, key: Any) -> Ints:
        if self.graph is not None:
            variable = self.variable(key)
            states, observed = (
                np.arange(self.graph.domain_sizes[variable]),
                self.graph._observed.array[variable],
            )
            if observed >= 0:
                return (states == observed) - 2
            return self.layout.first_state(None, np.array([variable])) + states
        assert self.atoms is not None
        try:
            pattern = parse_atom(as_text(key), self.atoms.theory)
        except InputError as error:
            raise MissingKey(str(error)) from None
        places = self.of_atoms(pattern.predicate, instances(self.atoms, pattern))
        return places.reshape(free_shape(self.atoms, pattern))

    @cached_property
    def variables(self) -> Ints:
        assert self.graph is not None
        query = self.graph._query
        listed = np.arange(len(self.graph.domain_sizes)) if query is None else query.array
        return listed[self.graph._observed.array[listed] < 0]

    @cached_property
    def queried(self) -> dict[str, Ints]:
        assert self.atoms is not None
        return queried_atoms(self.atoms)

    def names(self) -> Iterator[Any]:
        if self.graph is not None:
            yield from map(self.graph._names.variable_label, self.variables.tolist())
            return
        assert self.atoms is not None
        theory = self.atoms.theory
        for name, rows in self.queried.items():
            types = theory.predicates[name].types
            domains = [np.array(list(map(as_argument, theory.domains[kind])), object) for kind in types]
            for chunk in np.split(rows, range(_CHUNK, len(rows), _CHUNK)):
                columns = [domain[column] for domain, column in zip(domains, chunk.T, strict=True)]
                labels = (f"{name}({','.join(row)})" for row in zip(*columns, strict=True))
                yield from labels if columns else [name] * len(chunk)

    def __len__(self) -> int:
        return len(self.variables) if self.atoms is None else sum(map(len, self.queried.values()))


class Marginals(Mapping):
    """Probabilities by name.

    A predicate gives an array with an axis for each argument, an atom a float, and a factor graph's
    variable an array over its states. Iteration gives the queried atoms that are not evidence.
    """

    def __init__(self, model: Model, atoms: Atoms | None, beliefs: Beliefs) -> None:
        self._index = Index(model, atoms, beliefs.layout)
        self._beliefs = beliefs

    def _read(self, places: Ints) -> np.ndarray:
        found = np.array(places + 2, np.float64)
        found[places >= 0] = self._beliefs.probabilities[places[places >= 0]]
        return found

    def __getitem__(self, key: Any) -> Any:
        found = self._read(self._index[key])
        return found if found.ndim else found.item()

    def __iter__(self) -> Iterator[Any]:
        return self._index.names()

    def __len__(self) -> int:
        return len(self._index)

    def _values(self) -> list[Any]:
        index = self._index
        if index.graph is None:
            return self._read(join(index.of_atoms(*pair) for pair in index.queried.items())).tolist()
        flat = self._read(index.of_variables(index.variables))
        first = starts(index.graph.domain_sizes[index.variables])
        return [flat[begin:end].tolist() for begin, end in itertools.pairwise(first)]

    def to_dict(self) -> dict[Any, Any]:
        """The queried atoms or variables that are not evidence, as plain Python values."""
        return dict(zip(self, self._values(), strict=True))

    def to_pandas(self, predicate: str | None = None) -> Any:
        """A predicate as a Series, or a DataFrame if it has two arguments, labelled by its constants.

        The labels are those of the data that the model was given. With no predicate, it is a Series of the
        queried atoms. A factor graph gives a DataFrame of variables by states, or one variable's Series.
        """
        pandas = require("pandas", "plot")
        atoms = self._index.atoms
        if atoms is None and not isinstance(self, Assignment):
            return self._states_to_pandas(pandas, predicate)
        if predicate is None or atoms is None:
            return pandas.Series(self._values(), list(self))
        values = self[predicate]
        labels = [
            pandas.Index(own_labels(atoms.theory, kind), name=kind, tupleize_cols=False)
            for kind in atoms.theory.predicate(predicate).types
        ] or [[predicate]]
        if len(labels) == 2:
            return pandas.DataFrame(values, *labels)
        index = labels[0] if len(labels) == 1 else pandas.MultiIndex.from_product(labels)
        return pandas.Series(np.ravel(values), index, name=predicate)

    def _states_to_pandas(self, pandas: Any, key: str | None) -> Any:
        index = self._index
        assert index.graph is not None
        names, rows = index.graph._names, self._values()
        if key is not None and names.variables is not None:
            states = names.states and names.states[index.variable(key)]
            return pandas.Series(self[key], states, name=key).rename_axis("state")
        if names.states is not None:
            states = (names.states[variable] for variable in index.variables)
            rows = [dict(zip(*pair, strict=True)) for pair in zip(states, rows, strict=True)]
        return pandas.DataFrame(rows, list(self)).rename_axis(index="variable", columns="state")

    def _shown(self, key: Any) -> Any:
        return np.round(self[key], 4)

    def _repr_html_(self) -> str:
        count = within_limits(len, self)
        if isinstance(count, Refusal):
            return table(repr(self), [[count.reason]])
        return table(repr(self), ((name, self._shown(name)) for name in self), count)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(from {self._beliefs.source})"


class Assignment(Marginals):
    """States by name: 0 or 1 for an atom, an array of them for a predicate, and a variable's state.

    A state is its name where the graph names its states. `np.asarray` always gives numbers.
    """

    def __getitem__(self, key: Any) -> Any:
        found = self._read(self._index[key])
        if np.isnan(found).any():
            raise MissingKey(f"{key} is summed out, since it is not queried, so it has no state")
        if (graph := self._index.graph) is not None:
            return graph._names.state_label(graph._variable(key), int(found.argmax()))
        return found.astype(np.int64) if found.ndim else int(found)

    def _shown(self, key: Any) -> Any:
        return self[key]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """The state of each variable of a factor graph, or -1 for one that is summed out."""
        graph = self._index.graph
        if graph is None:
            raise InputError(
                "a Markov logic network has an array for each predicate; index the assignment by name"
            )
        chosen = self._read(self._index.of_variables(np.arange(len(graph.domain_sizes)))) == 1
        variable, state = runs(0, graph.domain_sizes)
        states = np.full(len(graph.domain_sizes), -1, dtype or np.int64)
        states[variable[chosen]] = state[chosen]
        return states

    def _values(self) -> list[Any]:
        if (graph := self._index.graph) is None:
            return list(map(int, super()._values()))
        states = (found.index(1.0) for found in super()._values())
        return list(map(graph._names.state_label, self._index.variables.tolist(), states))
