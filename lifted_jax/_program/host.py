"""A program run by NumPy, which suits one that is run once and would take longer to compile."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, lru_cache, partial

import numpy as np

from lifted_jax._arrays import Floats, Ints, join
from lifted_jax._program.rounding import Value, value_of
from lifted_jax._program.semirings import LOGS, Semiring
from lifted_jax._program.steps import NO_ENTRY, Piece, Program, ProgramStep
from lifted_jax._runtime.clock import Clock

# From a step's number, the numbers of its choices, and their options' log weights along the last axis, to an option.
Pick = Callable[[int, Ints, Floats], Ints]
Place = tuple[int, int]  # a table's source and item
_upto = lru_cache(16)(np.arange)


class Pass:
    """A pass is every table of a program after it has been run forward.

    Args:
        inputs: The log tables of each input, by row. They may have one more axis, last, for a batch.
    """

    def __init__(
        self, program: Program, inputs: Sequence[Floats], clock: Clock, semiring: Semiring = LOGS
    ) -> None:
        self.program, self.semiring = program, semiring
        given = zip((*inputs, np.zeros(1)), program.shapes, strict=False)
        batches = (own if own.ndim > len(shape) + 1 else own[..., None] for own, shape in given)
        self._scaled = [semiring.from_logs(own.transpose(*range(1, own.ndim - 1), 0, -1)) for own in batches]
        self._rows = [*(own.rows for own in program.inputs), np.zeros(1, np.int64)]
        for step in program.steps:
            clock.check()
            self._scaled.append(semiring.forward(step.kernel, self._operands(step), step.count))

    def _tables(self, source: int, items: Ints | slice) -> Floats:
        """Some of a source's tables. If they are all one row of an input, it is given once."""
        tables = self._scaled[source].tables
        if source >= len(self._rows):
            return tables[..., items, :]
        rows = self._rows[source][items]
        if len(rows) == 1 or tables.shape[-2] == 1:
            return tables[..., rows[0] : rows[0] + 1, :]
        return tables[..., rows, :]

    def _operands(self, step: ProgramStep) -> list[Floats]:
        def gathered(pieces: list[Piece]) -> Floats:
            parts = [self._tables(piece.source, piece.items) for piece in pieces]
            found = np.empty((*parts[0].shape[:-2], step.count, max(part.shape[-1] for part in parts)))
            for piece, part in zip(pieces, parts, strict=True):
                found[..., piece.places, :] = part
            return found

        return [self._tables(*own[0][:2]) if len(own) == 1 else gathered(own) for own in step.operands]

    def _by_table(self, field: str) -> list[Floats]:
        found = [getattr(own, field) for own in self._scaled]
        return [own[rows] for own, rows in zip(found, self._rows, strict=False)] + found[len(self._rows) :]

    @cached_property
    def value(self) -> Value:
        """The value of a batch of one."""
        return value_of(
            self.program, join(self._by_table("tops"), float), join(self._by_table("depths"), float)
        )

    def values(self) -> Floats:
        """The value for each set of inputs in the batch, if every input has a row for each item."""
        return sum([own.tops.sum(0) for own in self._scaled if len(own.tops)])  # pyright: ignore

    def logs(self, source: int, item: int) -> Floats:
        """The logs of one table of a batch of one, whose largest is 0."""
        return self.semiring.to_logs(self._tables(source, slice(item, item + 1))[..., 0, 0])

    def backward(
        self, wanted: Collection[int], clock: Clock, given: Mapping[Place, Floats] | None = None
    ) -> tuple[list[Floats], float]:
        """The wanted inputs' beliefs by item, for a batch of one, and the share of Z that floors may have given.

        No step may be maximised. `given` has the beliefs in any tables that no step reads.
        """
        program, semiring, loss = self.program, self.semiring, 0.0
        slopes: dict[int, Floats] = {}

        def slopes_of(source: int) -> Floats:
            if source not in slopes:
                shape = program.shapes[source]
                slopes[source] = (np.zeros if shape else np.ones)((*shape, program.counts[source], 1))
            return slopes[source]

        for (source, item), beliefs in (given or {}).items():
            tables = self._tables(source, slice(item, item + 1))[..., 0, 0]
            slopes_of(source)[..., item, 0] = beliefs / semiring.beliefs(tables, np.ones(()))
        for source, step in reversed(list(enumerate(program.steps, program.unit + 1))):
            clock.check()
            needed = [
                program.shapes[own[0].source]
                if any(p.source > program.unit or p.source in wanted for p in own)
                else None
                for own in step.operands
            ]
            slope, result = slopes_of(source), self._scaled[source]
            loss += semiring.loss(slopes.pop(source))
            found = semiring.backward(step.kernel, partial(self._operands, step), result, slope, needed)
            for pieces, own in zip(step.operands, found, strict=True):
                if own is None:
                    continue
                for origin, items, places in pieces:
                    if program.counts[origin] == step.count == 1:
                        slopes[origin] = own
                    elif origin != program.unit:
                        slopes_of(origin)[..., items, :] = own if places is None else own[..., places, :]
        loss += sum(semiring.loss(own) for source, own in slopes.items() if source != program.unit)
        beliefs = (semiring.beliefs(self._tables(s, slice(None)), slopes_of(s)) for s in wanted)
        return [np.moveaxis(own[..., 0], -1, 0) for own in beliefs], loss

    def decode(
        self,
        wanted: Collection[int],
        worlds: Ints,
        pick: Pick,
        clock: Clock,
        given: Mapping[Place, Ints] | None = None,
    ) -> list[Ints]:
        """The entry that each of these numbered worlds reads in the wanted inputs: by axis, by item and by world.

        If the batch is longer than one, each world has its own inputs. `given` has the entries of any tables that no
        step reads.
        """
        program, states = self.program, {}

        def states_of(source: int) -> Ints:
            if source not in states:
                shape = program.shapes[source]
                kind = np.min_scalar_type(-max(shape, default=1))
                states[source] = np.zeros((len(shape), program.counts[source], len(worlds)), kind)
            return states[source]

        for (source, item), entry in (given or {}).items():
            states_of(source)[:, item] = entry
        for number, step in reversed(list(enumerate(program.steps))):
            clock.check()
            kernel, kept = step.kernel, states_of(program.unit + 1 + number)
            del states[program.unit + 1 + number]
            joined = list(kept)
            if kernel.eliminated:
                choices = _upto(step.count)[:, None] + step.count * worlds
                chosen = pick(
                    number, choices, self._scores(step, self._scaled[program.unit + 1 + number].terms, kept)
                )
                joined[:0] = [chosen] if kernel.eliminated == 1 else kernel.term_states[:, chosen]
            for view, pieces in zip(kernel.views, step.operands, strict=True):
                if not (pieces := [p for p in pieces if p.source > program.unit or p.source in wanted]):
                    continue
                entry = [joined[axis] for axis in view.axes]
                if view.index is not None:
                    entry = np.unravel_index(
                        view.index[tuple(entry)].clip(0), program.shapes[pieces[0].source]
                    )
                for source, items, places in pieces:
                    states_of(source)[:, items] = entry if places is None else [own[places] for own in entry]
        return [states_of(source) for source in wanted]

    def _scores(self, step: ProgramStep, terms: Floats | None, kept: Ints) -> Floats:
        """The log weight of each term of the sums that some worlds reach: by item, by world and by term."""
        if terms is not None:
            found = terms[:, *kept, _upto(step.count)[:, None], _upto(terms.shape[-1])].transpose(1, 2, 0)
            return found if found.shape[1] == kept.shape[2] else found.repeat(kept.shape[2], 1)
        kernel, scores = step.kernel, 0.0
        joined = [*kernel.term_states, *kept[..., None]]
        for view, operand in zip(kernel.views, self._operands(step), strict=True):
            items, batch = map(_upto, operand.shape[-2:])
            entry = tuple([joined[axis] for axis in view.axes])
            if view.index is None:
                found = self.semiring.to_logs(operand[*entry, items[:, None, None], batch[:, None]])
            else:
                flat = view.index[entry]
                found = operand.reshape(-1, *operand.shape[-2:])[flat, items[:, None, None], batch[:, None]]
                found = np.where(flat == NO_ENTRY, -np.inf, found)
            scores = scores + found
        return np.broadcast_to(scores, (*kept.shape[1:], kernel.terms))
