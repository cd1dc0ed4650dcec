"""Exact inference on a decision diagram, for a model whose hard constraints leave few states within reach."""

import math
from dataclasses import dataclass

import numpy as np

from lifted_jax._arrays import Ints
from lifted_jax._buckets.networks import PROGRAM_KINDS, GraphNetwork
from lifted_jax._buckets.plans import Plan
from lifted_jax._errors import Refusal
from lifted_jax._ground.graph import Graph, Kind
from lifted_jax._methods.exact.cardinality import own_layout
from lifted_jax._methods.exact.elimination import seconds_needed
from lifted_jax._methods.exact.engine import Need, Request
from lifted_jax._methods.exact.ground import GroundEngine, GroundPlan
from lifted_jax._models.factor_graph import FactorGraph
from lifted_jax._program.diagram_compiler import compile_diagram
from lifted_jax._program.diagram_factors import NEVER
from lifted_jax._program.diagram_states import FACTOR_WORK, LEVEL_WORK
from lifted_jax._runtime.clock import Clock
from lifted_jax._runtime.pace import host_pace
from lifted_jax._solve import tuning
from lifted_jax._solve.problem import Workspace


def _lasting_forms(work: Workspace, graph: Graph, need: Need) -> Ints:
    """What each of a graph's forms is for as long as the plan is used, as the diagram's compiler takes that.

    A function of the model's numbers may rely only on its hard rules, unless its structure is tied by value.
    """
    is_tied = work.problem.ties == "value"
    if is_tied and (need is not Need.FUNCTION or isinstance(work.model, FactorGraph)):
        potentials = work.potentials(graph)
        is_never = potentials == -np.inf
    else:
        potentials, is_never = None, graph.forms[:, [-1]].toarray()[:, 0] != 0
    if potentials is None or need is Need.FUNCTION:
        return np.where(is_never, NEVER, np.arange(len(is_never)))
    equal = 1 + np.unique(potentials, return_inverse=True)[1]
    return np.where(is_never, NEVER, np.where(potentials == 0, 0, equal))


def _is_constrained(work: Workspace, need: Need, clock: Clock) -> bool:
    """Whether some factor on several variables forbids a state of theirs."""
    graph = work.stated(clock)
    is_never = _lasting_forms(work, graph, need) == NEVER
    return any(block.kind is Kind.FUNCTION or is_never[block.templates].any() for block in graph.blocks)


@dataclass(frozen=True, kw_only=True)
class DiagramEngine(GroundEngine):
    """A diagram of the reachable states, if one is compiled within this many `arcs` of work."""

    arcs: float

    def init(self, work: Workspace, clock: Clock) -> GroundPlan | Refusal:
        graph = work.graph(clock, PROGRAM_KINDS)
        lasting, maximised = _lasting_forms(work, graph, self.need), work.maximised(graph)
        factors = GraphNetwork.of(graph, lasting == NEVER)
        with clock.timing("structure"):
            diagram = compile_diagram(
                factors.network,
                [lasting[forms] for forms in factors.forms],
                clock,
                most=self.arcs,
                maximised=maximised if work.task == "mmap" else None,
                patience=tuning.DIAGRAM_PATIENCE if self.need is Need.FUNCTION else 1.0,
            )
            if isinstance(diagram, Refusal):
                return diagram
            program = diagram.program(maximised)
        if program.entries > (work.problem.max_entries or math.inf):
            return Refusal(f"a diagram of the constraints has {program.entries:,} entries")
        return GroundPlan(Plan(factors, program, program.entries), graph, own_layout(graph, work))


def diagram_engine(work: Workspace, request: Request, clock: Clock, *, is_last: bool) -> DiagramEngine | None:
    """The engine with its budget, or None for a model that it cannot help.

    Nothing but compiling shows whether a diagram is small. So a short try goes before elimination, for a share of the
    time that it could save, and a long one `is_last`, after the other engines have refused.
    """
    if not work.groundable(clock) or not _is_constrained(work, request.need, clock):
        return None
    pace = tuning.ENTRIES_PER_ARC * host_pace(clock)
    arcs = min(tuning.DIAGRAM_ARCS, request.seconds(clock, tuning.DIAGRAM_SHARE) / pace)
    arcs = min(arcs, tuning.DIAGRAM_SLACK * min(request.most_entries, work.problem.max_entries or math.inf))
    if is_last and arcs <= tuning.QUICK_DIAGRAM_ARCS and not work.problem.stacked:
        return None
    arcs = arcs if is_last else min(arcs, tuning.QUICK_DIAGRAM_ARCS)
    graph = work.stated(clock)
    least = LEVEL_WORK * len(graph.sizes) + FACTOR_WORK * graph.tables
    if least < arcs and not is_last:
        arcs = min(arcs, tuning.DIAGRAM_RISK * seconds_needed(work, clock) / pace)
    return DiagramEngine(**vars(request), arcs=arcs) if least < arcs else None
