"""Every public name, with JAX loaded."""

import lifted_jax.examples as examples
import lifted_jax.plot as plot
from lifted_jax._autodiff.structure import Structure, log_partition, marginals, objective, structure
from lifted_jax._discover.front import discover
from lifted_jax._errors import InputError
from lifted_jax._layers.layer import Layer
from lifted_jax._learn.fit import learn
from lifted_jax._odds.log_odds import log_odds
from lifted_jax._public.inference import Result, anytime, infer
from lifted_jax._public.methods import (
    GDD,
    WMB,
    Auto,
    BeliefPropagation,
    Exact,
    Hierarchy,
    MeanField,
    Search,
    Spectral,
)
from lifted_jax._public.models import MLN, Cardinality, FactorGraph, Factors, read
from lifted_jax._queries.expectation import expectation
from lifted_jax._queries.explain.question import explain
from lifted_jax._queries.export import write
from lifted_jax._queries.joint import joint
from lifted_jax._queries.probability import probability, probability_bounds
from lifted_jax._queries.ranking import top_k
from lifted_jax._queries.samples import sample
from lifted_jax._queries.score import score

__all__ = [
    "GDD",
    "MLN",
    "WMB",
    "Auto",
    "BeliefPropagation",
    "Cardinality",
    "Exact",
    "FactorGraph",
    "Factors",
    "Hierarchy",
    "InputError",
    "Layer",
    "MeanField",
    "Result",
    "Search",
    "Spectral",
    "Structure",
    "anytime",
    "discover",
    "examples",
    "expectation",
    "explain",
    "infer",
    "joint",
    "learn",
    "log_odds",
    "log_partition",
    "marginals",
    "objective",
    "plot",
    "probability",
    "probability_bounds",
    "read",
    "sample",
    "score",
    "structure",
    "top_k",
    "write",
]
