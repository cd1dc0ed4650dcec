import itertools

import numpy as np
import pytest

from lifted_jax._models.bindings import UNBOUND, Bindings, Join


def table(rng, names, rows, scale):
    return Bindings({name: scale * rng.integers(3, size=rows) for name in names}, rng.integers(-3, 4, rows))


@pytest.mark.parametrize("scale", [1, 2**40])
@pytest.mark.parametrize(("first", "second"), [("xy", "yz"), ("xy", "yx"), ("x", "z"), ("", "x"), ("", "")])
def test_a_join_lists_the_pairs_of_rows_that_agree(first, second, scale):
    rng, names = np.random.default_rng(0), sorted({*first, *second})
    for lengths in itertools.product([0, 1, 9], repeat=2):
        left, right = table(rng, first, lengths[0], scale), table(rng, second, lengths[1], scale)
        expected = [
            (
                *((left.values[n][i] if n in first else right.values[n][j]) for n in names),
                left.count[i] * right.count[j],
                j,
            )
            for i, j in itertools.product(*map(range, lengths))
            if all(left.values[n][i] == right.values[n][j] for n in {*first} & {*second})
        ]
        join = Join(left, right)
        joined, other = join.listed()
        assert join.size == len(expected)
        assert list(map(tuple, np.c_[joined.table(names), joined.count, other])) == expected


def test_terms_match_atoms_with_their_constants_and_repeated_variables():
    atoms = np.array([[1, 5, 1], [1, 5, 2], [2, 4, 2], [3, 5, 3]])
    rows, positions = Bindings.matching(("x", 5, "x"), atoms)
    assert rows.table("x").tolist() == [[1], [3]] and positions.tolist() == [0, 3]
    assert Join(UNBOUND, rows).listed()[0].expanded("xy", {"y": 2}).table("xy").tolist() == [
        [1, 0],
        [1, 1],
        [3, 0],
        [3, 1],
    ]
