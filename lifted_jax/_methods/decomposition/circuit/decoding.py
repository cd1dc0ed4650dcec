"""Reading an assignment from a mini-bucket tree, last node first."""

from collections import defaultdict

import numpy as np

from lifted_jax._arrays import Floats, runs
from lifted_jax._methods.decomposition.assembly import Assembly
from lifted_jax._methods.decomposition.circuit.program import CircuitProgram


def decode(assembly: Assembly, log_conditional: Floats, univariate: Floats, region: Floats) -> Floats:
    """A one-hot belief for each member.

    Weight × log conditional is an entry less its message. In the sum over a bucket the shifts cancel,
    which leaves the bucket's own tables and the messages that it received.
    """
    lifted = assembly.lifted
    tree = lifted.tree
    assert tree is not None and isinstance(assembly.program, CircuitProgram)
    sizes = lifted.sizes.tolist()
    buckets = defaultdict(list)
    for number, scope in enumerate(tree.scopes):
        buckets[scope[0]].append(number)
    weight = np.append(region, 1.0)[assembly.weight[tree.first_separator :]]
    member, state = runs(0, np.diff(lifted.first_state))
    fields = univariate[assembly.member_univariate[member]] * log_conditional[assembly.member_entries]
    example = lifted.first_state[np.searchsorted(lifted.member_node, np.arange(len(sizes)))]
    states = [0] * len(sizes)
    for node in reversed(range(len(sizes))):
        scores = fields[example[node] :][: sizes[node]].copy()
        for number in buckets.get(node, ()):
            row = 0
            for later in tree.scopes[number][1:]:
                row = row * sizes[later] + states[later]
            entry = assembly.program.sorted_rows.place[assembly.tree_entries[number] + row * sizes[node]]
            scores += weight[number] * log_conditional[entry:][: sizes[node]]
        states[node] = int(scores.argmax())
    return 1.0 * (state == np.array(states, np.int64)[lifted.member_node[member]])
