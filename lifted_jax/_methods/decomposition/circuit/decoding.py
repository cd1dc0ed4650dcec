"""Reading an assignment from a mini-bucket tree, last node first."""

from collections import defaultdict

import numpy as np

from lifted_jax._arrays import Floats, runs
from lifted_jax._methods.decomposition.circuit.assembly import Assembly


def decode(assembly: Assembly, log_conditional: Floats, spare: Floats, free: Floats) -> Floats:
    """A one-hot belief for each member.

    Weight × log conditional is an entry less its message. In the sum over a bucket the shifts cancel,
    which leaves the bucket's own tables and the messages that it received.
    """
    lifted, tree = assembly.lifted, assembly.lifted.tree
    assert tree is not None
    sizes, first, states, buckets = (
        lifted.sizes.tolist(),
        lifted.first_state,
        [0] * len(lifted.sizes),
        defaultdict(list),
    )
    for number, scope in enumerate(tree.scopes):
        buckets[scope[0]].append(number)
    weight = np.append(free, 1.0)[assembly.weight[tree.first_separator :]]
    member, state = runs(0, np.diff(first))
    fields, place = (
        spare[assembly.member_spare[member]] * log_conditional[assembly.member_entries],
        assembly.program.schedule.place,
    )
    example = first[np.searchsorted(lifted.member_node, np.arange(len(sizes)))]
    for node in reversed(range(len(sizes))):
        scores = fields[example[node] :][: sizes[node]].copy()
        for number in buckets.get(node, ()):
            row = 0
            for later in tree.scopes[number][1:]:
                row = row * sizes[later] + states[later]
            scores += (
                weight[number]
                * log_conditional[place[assembly.tree_entries[number] + row * sizes[node]] :][: sizes[node]]
            )
        states[node] = int(scores.argmax())
    return 1.0 * (state == np.array(states, np.int64)[lifted.member_node[member]])
