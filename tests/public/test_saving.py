"""Equinox saves a model or a layer, and loads it into a freshly built one."""

import equinox as eqx
import jax
import numpy as np
import pytest

import lifted_jax as lj


def network():
    return lj.MLN.parse("t = {A, B}\nP(t)\n0.1 P(x)").with_soft_evidence("P", [0.3, 0.7])


def graph():
    factors = [lj.Factors([[0, 1]], 0.1 * np.eye(2)), lj.Cardinality([0, 1], [0, 0.3, -np.inf])]
    return lj.FactorGraph([2, 2], factors)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("wrap", [lambda model: model, lj.Layer], ids=["model", "layer"])
@pytest.mark.parametrize("build", [network, graph])
def test_leaves_that_a_jitted_update_made_load(tmp_path, build, wrap, x64):
    with jax.enable_x64(x64):
        updated = eqx.filter_jit(lambda own: jax.tree.map(lambda leaf: leaf + 1, own))(wrap(build()))
        eqx.tree_serialise_leaves(tmp_path / "saved", updated)
        loaded = eqx.tree_deserialise_leaves(tmp_path / "saved", fresh := wrap(build()))
    assert jax.tree.map(lambda leaf: leaf.dtype, jax.tree.leaves(loaded)) == [
        leaf.dtype for leaf in jax.tree.leaves(fresh)
    ]
    for new, old in zip(jax.tree.leaves(loaded), jax.tree.leaves(updated), strict=True):
        np.testing.assert_array_equal(new, old)
