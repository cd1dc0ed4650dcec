"""Bucket elimination along an order (thesis Algorithm 1), as a program.

A function is never a table if its output is eliminated before its inputs: the output's table is looked up.
"""

import math
from collections.abc import Collection, Hashable, Sequence

import numpy as np

from lifted_jax._arrays import Bools, Ints
from lifted_jax._ground.functions import NO_VALUE, Function
from lifted_jax._program.builder import Builder, Scope, Table, input_tables
from lifted_jax._program.convolutions import convolve_counts
from lifted_jax._program.network import Network
from lifted_jax._program.steps import NO_ENTRY, Program
from lifted_jax._runtime.clock import Clock

HOST_BATCHED = 2**10  # entries. NumPy gains nothing by taking larger tables several at a time
_FEW_TERMS, _FAN_IN = (
    24,
    6,
)  # the longest sum of an output's states that takes one round, and the terms in any other


class _Buckets:
    """The buckets hold the tables that wait for each variable, which is known here by its place in the order."""

    def __init__(self, builder: Builder, most: float) -> None:
        self.builder, self.most = builder, most
        self.tables: list[list[Table]] = [[] for _ in builder.sizes]
        self._indices: dict[
            Hashable, Ints
        ] = {}  # equal ones must be one object, for their items to share a step

    def add(self, table: Table) -> None:
        if table.scope:
            self.tables[min(table.scope)].append(table)

    def spans_rest(self, place: int, most: int) -> bool:
        """Whether this bucket has every later variable, in a joined table of at most so many entries."""
        scope = {v for table in self.tables[place] for v in table.scope}
        return len(scope) == len(self.tables) - place and self.builder.size(tuple(scope)) <= most

    def ones(self, place: int) -> Table:
        size = self.builder.sizes[place]
        return self.builder.unit(self._indices.setdefault(size, np.zeros(size, np.int32)), (place,))

    def add_as_table(self, function: Function, scope: Scope) -> None:
        if function not in self._indices:
            self._indices[function] = np.where(function.table(), 0, NO_ENTRY)
        self.add(self.builder.unit(self._indices[function], scope))

    def look_up(self, function: Function, scope: Scope, maximised: bool) -> bool:
        """Eliminates a function's output, which is the last of the scope. It is false if that is too costly."""
        builder, (*inputs, output) = self.builder, scope
        tables, is_total = self.tables[output], (function.values != NO_VALUE).all()
        if is_total and not tables:
            return True
        table = tables[0] if len(tables) == 1 else builder.join(tables or [self.ones(output)])
        if table.index is not None:
            table = builder.step([table])
        if function.free and not is_total:
            table = self._with_total(table, output, maximised)
        kept = tuple(sorted({*table.scope, *inputs} - {output}))
        if builder.size(kept) > self.most:
            return False
        axes = (
            tuple(None if v == output else kept.index(v) for v in table.scope),
            tuple(map(kept.index, inputs)),
        )
        shape = tuple(builder.sizes[v] for v in kept)
        if (key := (function, axes, shape)) not in self._indices:
            self._indices[key] = _positions(function, shape, *axes, extended=function.free and not is_total)
        self.add(table._replace(scope=kept, index=self._indices[key]))
        return True

    def _with_total(self, table: Table, output: int, maximised: bool) -> Table:
        """The table with one more state of the output, which holds the sum over the others."""
        builder, axis = self.builder, table.scope.index(output)
        shape, scope = [builder.sizes[v] for v in table.scope], table.scope
        # Each round copies the states, so a long sum takes several short rounds of partial sums.
        size, left, is_first = shape[axis], shape[axis], True
        while is_first or left > 1:
            terms = left if left <= _FEW_TERMS else _FAN_IN
            sums = -(-left // terms)
            if (key := ("total", *shape, axis, size)) not in self._indices:
                own = np.moveaxis(np.arange(math.prod(shape)).reshape(shape), axis, 0)
                index = np.full((terms, size + sums, *own.shape[1:]), NO_ENTRY)
                index[0, :size] = own[:size]
                index[np.arange(left) % terms, size + np.arange(left) // terms] = own[-left:]
                self._indices[key] = np.moveaxis(index, 1, axis + 1)
            builder.sizes += [terms, size + sums]
            term, state = len(builder.sizes) - 2, len(builder.sizes) - 1
            kept = tuple(state if v == output else v for v in scope)
            spread = table._replace(scope=(term, *kept), index=self._indices[key])
            table = builder.step([spread], (term,), maximised, kept)
            shape[axis], left, is_first = size + sums, sums, False
        return table._replace(scope=scope)


def _positions(
    function: Function, shape: Scope, table_axes: Sequence[int | None], input_axes: Scope, extended: bool
) -> Ints:
    """The position at which a table is read, for each state of its other variables and of the function's inputs."""
    states = np.indices(shape, sparse=True)
    values = function.values[tuple(states[axis] for axis in input_axes)]
    flat = 0
    for axis in table_axes:
        size = function.size + extended if axis is None else shape[axis]
        flat = flat * size + (values % size if axis is None else states[axis])  # the total is the last state
    return np.where((values == NO_VALUE) & (not extended), NO_ENTRY, flat).astype(np.int32)


def eliminate(
    network: Network,
    order: Ints,
    clock: Clock,
    *,
    maximised: Bools | None = None,
    kept: int = 0,
    absent: Collection[int] = (),
    most: float = math.inf,
    batched: float = HOST_BATCHED,
    root: int = 0,
) -> Program | None:
    """A program whose inputs are the network's groups, or None if it would have more than `most` entries.

    Args:
        order: All the variables, with the summed ones before the `maximised`. Those of counts can be anywhere, since
            counts must be nested, and share their variables with unary tables alone.
        kept: How many of the last variables are not eliminated. The last step then gives their joint table.
        absent: The groups whose tables are 0, which the program leaves out.
        batched: The most entries in a joined table that shares a step with others.
        root: The most entries in a last bucket whose variables are all eliminated in one step.
    """
    place = np.argsort(order)
    is_maximised = [False] * len(order) if maximised is None else maximised[order].tolist()
    builder = Builder(network.inputs(absent), network.sizes[order].tolist(), batched)
    buckets, counts = _Buckets(builder, most), []
    for number, group in enumerate(network.groups):
        clock.check()
        for table in () if number in absent else input_tables(number, place[group.scopes]):
            if group.counts:
                counts.append((table, group.counts))
            else:
                buckets.add(table)
    counted = {v for table, _ in counts for v in table.scope}
    leaves = {v: buckets.tables[v] or [buckets.ones(v)] for v in counted}
    if counts and not convolve_counts(builder, counts, leaves, is_maximised[min(counted)], most, clock):
        return None

    defined = {}
    for function in network.functions:
        for scope in map(tuple, place[function.scopes].tolist()):
            if scope[-1] == min(scope) < len(order) - kept:
                defined[scope[-1]] = function, scope
            elif math.prod(function.shape) > most:
                return None
            else:
                buckets.add_as_table(function, scope)
    for here in range(len(order) - kept):
        clock.check()
        if here in defined:
            function, scope = defined[here]
            if not buckets.look_up(function, scope, is_maximised[here]):
                return None
        elif here not in counted:
            if (
                root
                and not kept
                and is_maximised[here] == is_maximised[-1]
                and buckets.spans_rest(here, root)
            ):
                rest = tuple(range(here, len(order)))
                if counted.isdisjoint(rest) and defined.keys().isdisjoint(rest):
                    builder.join([t for v in rest for t in buckets.tables[v]], rest, is_maximised[here])
                    break
            buckets.add(
                builder.join(buckets.tables[here] or [buckets.ones(here)], (here,), is_maximised[here])
            )
        if builder.entries > most:
            return None
    if kept:
        last = range(len(order) - kept, len(order))
        joint = builder.join(
            [table for here in last for table in [buckets.ones(here), *buckets.tables[here]]]
        )
        builder.step([joint._replace(level=builder.entries)])  # no level is as high, so it is the last step
    return builder.program() if builder.entries <= most else None
