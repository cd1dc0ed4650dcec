"""How a program is laid out for JAX, so that its compiled size does not follow the model's.

Steps that repeat, as along a chain or a strip, are one scan. If too many steps are left, the small ones become data
for one loop over windows. Only the large ones are then written out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lifted_jax._arrays import Ints
from lifted_jax._program.steps import Program, ProgramStep

_LONGEST_PATTERN = 48  # steps, since the search tries every period up to this
_FEWEST_REPEATS = 3  # for a scan to be shorter than its steps written out
_SHORT = 12  # steps, which take about as long to compile as the loop over windows
_SMALL = 2**8, 2**12, 2**16  # entries of a joined table, up to which its step may become data
_MOST_WINDOW_ENTRIES = 2**22  # each needs an index for each operand
STEP_ENTRIES = 20_000  # are worth one more step that is written out
_WINDOW_COST = 3  # an entry of a window takes this many times as long as one of a step that is written out


class Link(NamedTuple):
    """An operand that a loop makes itself: these items of the result of the step so many places before."""

    distance: int
    items: tuple[int, ...]


class Loop(NamedTuple):
    """A loop is some repeats of a pattern of steps.

    Attributes:
        sources: By repeat and by place in the pattern.
        links: By place and operand. An operand with none is made before the loop.
    """

    sources: Ints
    links: list[list[Link | None]]


@dataclass(frozen=True, eq=False)
class Rolled:
    """A rolled program runs the `windowed` steps, and then the loops, most of which have one repeat."""

    program: Program
    windowed: list[int]
    loops: list[Loop]

    @property
    def length(self) -> int:
        """The steps that are written out, with the loop over windows as the few that it is worth."""
        return sum(loop.sources.shape[1] for loop in self.loops) + _SHORT * bool(self.windowed)

    @property
    def run_cost(self) -> float:
        """The time of a run in entries."""
        return self.program.entries + (_WINDOW_COST - 1) * _entries(self.program, self.windowed)

    @property
    def cost(self) -> float:
        """The time of a run in entries, with a share of the time to compile."""
        return self.run_cost + STEP_ENTRIES * self.length


def _step(program: Program, source: int) -> ProgramStep:
    return program.steps[source - program.unit - 1]


def _entries(program: Program, sources: Sequence[int]) -> int:
    return sum(step.count * step.kernel.entries for step in (_step(program, source) for source in sources))


def rolled(program: Program, windows: bool = True) -> Rolled:
    """The cheapest layout, which has `windows` only if that is allowed."""
    sources = range(program.unit + 1, program.unit + 1 + len(program.steps))
    options = [Rolled(program, [], list(_loops(program, list(sources))))]
    for largest in _SMALL if windows and options[0].length > _SHORT else ():
        large = set()
        for source, step in zip(sources, program.steps, strict=True):
            if step.kernel.entries > largest or any(p.source in large for own in step.operands for p in own):
                large.add(source)
        small = [source for source in sources if source not in large]
        if small and _entries(program, small) <= _MOST_WINDOW_ENTRIES:
            options.append(Rolled(program, small, list(_loops(program, sorted(large)))))
        if not large:
            break
    return min(options, key=lambda option: option.cost)


def _loops(program: Program, sources: list[int]) -> Iterator[Loop]:
    steps, position = [_step(program, source) for source in sources], {s: i for i, s in enumerate(sources)}
    kinds = [step[:2] for step in steps]

    def links(at: int, begin: int) -> list[Link | None]:
        """The links of a step in a loop from `begin`. One with several pieces gets a distance that fits no loop."""
        found = []
        for pieces in steps[at].operands:
            latest = max(position.get(piece.source, -1) for piece in pieces)
            items = np.r_[pieces[0].items].tolist() if latest >= begin else []
            distance = at - latest if len(pieces) == 1 else len(steps)
            found.append(Link(distance, tuple(items)) if latest >= begin else None)
        return found

    def loop(begin: int, period: int) -> Loop:
        """The loop of as many repeats as are wired like the second.

        The first takes from outside what the others carry over.
        """
        pattern, end = [links(begin + period + place, begin) for place in range(period)], begin + period
        opening = [
            [link if link and link.distance <= k else None for link in own] for k, own in enumerate(pattern)
        ]
        is_near = all(link.distance <= k + period for k, own in enumerate(pattern) for link in own if link)
        if is_near and opening == [links(begin + place, begin) for place in range(period)]:
            while end < len(steps) and kinds[end] == kinds[end - period]:
                if links(end, begin) != pattern[(end - begin) % period]:
                    break
                end += 1
        return Loop(np.reshape(sources[begin : end - (end - begin) % period], (-1, period)), pattern)

    begin = 0
    while begin < len(steps):
        best = Loop(np.array([[sources[begin]]]), [[None for _ in steps[begin].operands]])
        for period in range(1, min(_LONGEST_PATTERN, (len(steps) - begin) // _FEWEST_REPEATS) + 1):
            if all(
                kinds[at] == kinds[at + period] for at in range(begin, begin + (_FEWEST_REPEATS - 1) * period)
            ):
                found = loop(begin, period)
                if len(found.sources) >= _FEWEST_REPEATS and found.sources[1:].size > best.sources[1:].size:
                    best = found
            if best.sources.size > _FEWEST_REPEATS * _LONGEST_PATTERN:
                break
        yield best
        begin += best.sources.size
