"""Beliefs under the names that the user knows. Nothing is listed until it is asked for."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lifted_jax import _limits
from lifted_jax._arrays import Floats, Ints, join, runs, starts, unravel
from lifted_jax._errors import InputError, Refusal, check_number, require, within_limits
from lifted_jax._formats.mln.query import as_text, parse_atom
from lifted_jax._models.atoms import OWN_STATE, Atoms
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._models.labels import own_labels
from lifted_jax._models.model import Model
from lifted_jax._models.names import as_argument
from lifted_jax._models.queried import free_shape, instances, matching, queried_atoms, too_large
from lifted_jax._models.theory import UNKNOWN
from lifted_jax._solve.beliefs import Beliefs, Layout
from lifted_jax._solve.likely import atoms_above, unknown_above
from lifted_jax._tables import table

_CHUNK = 65536  # atoms that are labelled at once
PROBABILITY = "probability"
# A predicate with too many atoms lists those above the first of these that fits.
_LEVELS = (0.001, 0.01, 0.1, 0.5)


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
        yield from self.labels(self.queried)

    def labels(self, atoms: Mapping[str, Ints]) -> Iterator[str]:
        """The text of each atom, from rows of constants by predicate."""
        assert self.atoms is not None
        theory = self.atoms.theory
        for name, rows in atoms.items():
            types = theory.predicates[name].types
            domains = [np.array(list(map(as_argument, theory.domains[kind])), object) for kind in types]
            for chunk in np.split(rows, range(_CHUNK, len(rows), _CHUNK)):
                columns = [domain[column] for domain, column in zip(domains, chunk.T, strict=True)]
                labels = (f"{name}({','.join(row)})" for row in zip(*columns, strict=True))
                yield from labels if columns else [name] * len(chunk)

    def __len__(self) -> int:
        return len(self.variables) if self.atoms is None else sum(map(len, self.queried.values()))


class Listing(NamedTuple):
    """The queried atoms or variables that are not evidence, as far as they can be listed.

    Attributes:
        above: For each predicate with too many atoms, the level at or below which they are left out. 1 leaves out all.
    """

    names: Iterator[Any]
    values: list[Any]
    above: dict[str, float]

    def items(self) -> Iterator[tuple[Any, Any]]:
        return zip(self.names, self.values, strict=True)


class Marginals(Mapping):
    """Probabilities by name.

    A predicate gives an array with an axis for each argument, an atom a float, and a factor graph's
    variable an array over its states. Iteration gives the queried atoms that are not evidence.
    """

    _levels: tuple[float, ...] = _LEVELS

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

    def __bool__(self) -> bool:
        # Counting the atoms lists them, which is refused where there are very many.
        atoms = self._index.atoms
        return bool(atoms and too_large(atoms)) or len(self) > 0

    def _values(self) -> list[Any]:
        index = self._index
        if index.graph is None:
            return self._plain(self._read(join(index.of_atoms(*pair) for pair in index.queried.items())))
        flat = self._read(index.of_variables(index.variables))
        first = starts(index.graph.domain_sizes[index.variables])
        return [flat[begin:end].tolist() for begin, end in itertools.pairwise(first)]

    def to_dict(self) -> dict[Any, Any]:
        """The queried atoms or variables that are not evidence, as plain Python values."""
        return dict(zip(self, self._values(), strict=True))

    def _listing(self, most: int = _limits.LISTED_ATOMS) -> Listing:
        """What the command writes. A predicate that is too large to list has its `most` likely atoms, or fewer."""
        index, atoms = self._index, self._index.atoms
        large = [] if atoms is None else too_large(atoms)
        if atoms is None or not large:
            return Listing(iter(self), self._values(), {})
        rows = queried_atoms(atoms, (own for own in atoms.theory.reported if own.predicate not in large))
        values = {name: self._read(index.of_atoms(name, own)) for name, own in rows.items()}
        above = dict.fromkeys(large, 1.0)
        for name in large:
            for level in self._levels:
                if not isinstance(found := within_limits(self._above, atoms, name, level, most), Refusal):
                    (rows[name], values[name]), above[name] = found, level
                    break
        return Listing(index.labels(rows), self._plain(join(values.values(), np.float64)), above)

    def _plain(self, probabilities: Floats) -> list[Any]:
        return probabilities.tolist()

    def to_pandas(self, predicate: str | None = None, long: bool = False, above: float | None = None) -> Any:
        """A predicate as a Series, or a DataFrame if it has two arguments, labelled by its constants.

        The labels are those of the data that the model was given. With no predicate, it is a Series of the
        queried atoms. A factor graph gives a DataFrame of variables by states, or one variable's Series.

        Args:
            long: Gives a row for each atom, with a column for each argument and one for the probability. An
                assignment has a row for each true atom, and no probability.
            above: With `long`, keeps only the rows whose probability is above this, and takes time in those alone.
        """
        pandas = require("pandas", "plot")
        atoms = self._index.atoms
        if above is not None:
            check_number("above", above, 0)
            if not long:
                raise InputError("above leaves out rows of the long form; pass long=True too")
        if long:
            return self._long(pandas, predicate, -math.inf if above is None else float(above))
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

    def _long(self, pandas: Any, predicate: str | None, level: float) -> Any:
        index, atoms = self._index, self._index.atoms
        if atoms is None:
            assert index.graph is not None
            names = index.graph._names
            variables = index.variables if predicate is None else np.array([index.variable(predicate)])
            owner, states = runs(0, index.graph.domain_sizes[variables])
            values = self._read(index.of_variables(variables))
            own, states = (each[values > level].tolist() for each in (variables[owner], states))
            columns = {
                "variable": map(names.variable_label, own),
                "state": map(names.state_label, own, states),
            }
            return pandas.DataFrame(
                {k: list(v) for k, v in columns.items()} | {PROBABILITY: values[values > level]}
            )
        if predicate is None:
            rows, values = self._queried_above(atoms, level)
            return pandas.DataFrame({"atom": list(index.labels(rows)), PROBABILITY: values})
        kinds = atoms.theory.predicate(predicate).types
        rows, values = atoms_above(atoms, predicate, self._beliefs, level, _limits.LISTED_ATOMS)
        repeats = Counter([*kinds, PROBABILITY])
        columns = {
            f"{kind}_{axis + 1}" if repeats[kind] > 1 else kind: pandas.Index(
                own_labels(atoms.theory, kind), tupleize_cols=False
            ).take(rows[:, axis])
            for axis, kind in enumerate(kinds)
        }
        return pandas.DataFrame(columns | {PROBABILITY: values})

    def _queried_above(self, atoms: Atoms, level: float) -> tuple[dict[str, Ints], Floats]:
        """The queried atoms that are no evidence and are above a level, by predicate, and their probabilities."""
        rows, values = {}, []
        for name in dict.fromkeys(pattern.predicate for pattern in atoms.theory.reported):
            rows[name], own = self._above(atoms, name, level, _limits.LISTED_ATOMS)
            values.append(own)
        return rows, join(values, np.float64)

    def _above(self, atoms: Atoms, name: str, level: float, most: int) -> tuple[Ints, Floats]:
        """One predicate's part of `_queried_above`."""
        patterns = [pattern for pattern in atoms.theory.reported if pattern.predicate == name]
        if name in too_large(atoms):
            flat, values = unknown_above(atoms, name, self._beliefs, level, most)
            rows = unravel(flat, atoms.families[name].shape)
            kept = np.any([matching(pattern, rows) for pattern in patterns], 0)
        else:
            rows = queried_atoms(atoms, patterns)[name]
            values = self._read(self._index.of_atoms(name, rows))
            kept = values > level
        return rows[kept], values[kept]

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

    _levels = (0.0,)

    def _plain(self, probabilities: Floats) -> list[Any]:
        return list(map(int, probabilities.tolist()))

    def _long(self, pandas: Any, predicate: str | None, level: float) -> Any:
        atoms = self._index.atoms
        if atoms is None and predicate is not None:
            self._states(self._index[predicate], predicate)
        elif (
            atoms is not None
            and predicate is not None
            and not any(own.predicate == predicate for own in atoms.theory.reported)
        ):
            # Under marginal MAP, a predicate that is not queried is summed out as a whole.
            relation = atoms.relations[atoms.theory.predicate(predicate).name]
            some = np.append(np.arange(min(len(relation.flat) + 1, math.prod(relation.shape))), relation.flat)
            self._states(self._index.of_atoms(predicate, unravel(some, relation.shape)), predicate)
        return super()._long(pandas, predicate, max(level, 0.0)).drop(columns=PROBABILITY)

    def _states(self, places: Ints, key: Any) -> np.ndarray:
        if np.isnan(found := self._read(places)).any():
            raise MissingKey(f"{key} is summed out, since it is not queried, so it has no state")
        return found

    def __getitem__(self, key: Any) -> Any:
        found = self._states(self._index[key], key)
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
            return super()._values()
        states = (found.index(1.0) for found in super()._values())
        return list(map(graph._names.state_label, self._index.variables.tolist(), states))
