"""The best worlds of an exact method, in order (Lawler 1972).

A world is the best one but for a few deviations. Each of the others has one world that it follows from by one more
deviation, made later than the rest, at a loss that the tables give.
"""

import heapq
import itertools
from collections.abc import Iterator

from lifted_jax._choosers import Choice, Deviating
from lifted_jax._runtime.clock import Clock
from lifted_jax._worlds.reading import Decoder, Worlds


def ranked(decoder: Decoder, most: int, clock: Clock) -> Iterator[tuple[float, Worlds]]:
    """Yields up to `most` of the best worlds, with their scores."""
    arrival = itertools.count()
    waiting: list[tuple[float, int, dict[Choice, int]]] = [(0.0, next(arrival), {})]
    for found in range(most):
        if not waiting:
            return
        if found:
            clock.check()
        loss, _, deviations = heapq.heappop(waiting)
        chooser = Deviating(deviations, most)
        yield decoder.value - loss, decoder.surveyed(chooser)
        left = most - found - 1
        for (choice, option), further in heapq.nsmallest(
            left, chooser.losses.items(), key=lambda item: item[1]
        ):
            heapq.heappush(waiting, (loss + further, next(arrival), {**deviations, choice: option}))
        chooser.losses.clear()
        if len(waiting) > 4 * most:
            waiting = heapq.nsmallest(left, waiting)
