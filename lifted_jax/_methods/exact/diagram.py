"""Exact inference on a decision diagram, for a model whose hard constraints leave few states within reach."""

import math
from dataclasses import dataclass

import numpy as np

from lifted_jax._arrays import Bools, Ints, classes
from lifted_jax._buckets.networks import PROGRAM_KINDS, GraphNetwork
from lifted_jax._buckets.plans import Plan
from lifted_jax._errors import Refusal, within_limits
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


def _forbidden(work: Workspace, graph: Graph, need: Need) -> Bools:
    """Which of a graph's forms are log 0 for as long as the plan is used.

    A function of the model's numbers may rely only on its hard rules, unless it is a graph that is tied by value.
    """
    if work.problem.ties == "value" and (need is not Need.FUNCTION or isinstance(work.model, FactorGraph)):
        return work.potentials(graph) == -np.inf
    return graph.forms[:, [-1]].toarray()[:, 0] != 0


def _lasting_forms(work: Workspace, graph: Graph, need: Need) -> Ints:
    """A graph's forms as the diagram's compiler takes them. For one set of numbers, equal potentials are one form."""
    forms = np.arange(graph.forms.shape[0])
    if work.problem.ties == "value" and need is not Need.FUNCTION:
        potentials = work.potentials(graph)
        forms = np.where(potentials == 0, 0, 1 + classes(potentials)[1])
    return np.where(_forbidden(work, graph, need), NEVER, forms)


def _may_help(work: Workspace, need: Need, arcs: float, clock: Clock) -> bool:
    """Whether the model is small enough for this much work, and has a constraint on several variables."""
    if not work.groundable(clock):
        return False
    graph = work.stated(clock)
    if LEVEL_WORK * len(graph.sizes) + FACTOR_WORK * graph.tables > arcs:
        return False
    is_never = _forbidden(work, graph, need)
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
    pace = tuning.ENTRIES_PER_ARC * host_pace(clock)
    arcs = min(tuning.DIAGRAM_ARCS, request.seconds(clock, tuning.DIAGRAM_SHARE) / pace)
    arcs = min(arcs, tuning.DIAGRAM_SLACK * min(request.most_entries, work.problem.max_entries or math.inf))
    if is_last and arcs <= tuning.QUICK_DIAGRAM_ARCS and not work.problem.stacked:
        return None
    arcs = arcs if is_last else min(arcs, tuning.QUICK_DIAGRAM_ARCS)
    if not _may_help(work, request.need, arcs, clock):
        return None
    if not is_last:
        arcs = min(arcs, tuning.DIAGRAM_RISK * seconds_needed(work, clock) / pace)
    return DiagramEngine(**vars(request), arcs=arcs) if _may_help(work, request.need, arcs, clock) else None


def has_small_diagram(work: Workspace, clock: Clock) -> bool:
    """Whether the model has a diagram that is compiled sooner than a search for a lifted plan may give up."""
    engine = DiagramEngine(need=Need.FUNCTION, arcs=tuning.SMALL_DIAGRAM_ARCS)

    def decide() -> bool:
        is_hopeful = _may_help(work, engine.need, engine.arcs, clock)
        return is_hopeful and not isinstance(within_limits(engine.init, work, clock), Refusal)

    return work.once("small diagram", decide)
