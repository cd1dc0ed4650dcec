"""The search for rules: it shares the time among the targets, and chooses one penalty for them all."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import numpy as np
from threadpoolctl import threadpool_limits

from lifted_jax._discover.candidates import Candidates
from lifted_jax._discover.examples import Atoms, Effort, draw_examples
from lifted_jax._discover.graph import Multigraph
from lifted_jax._discover.records import Condition, Found, Relation, Rule, Target
from lifted_jax._discover.selection import Fit, fit_path
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve import tuning


def _effort(facts: int, seconds: float, longest: int) -> Effort:
    """Sizes a search by the time that is planned for it, so that a run with time to spare can be repeated exactly."""
    examples = np.clip(seconds * tuning.EXAMPLES_A_SECOND, *tuning.EXAMPLES)
    facts = int(min(facts, examples / 4))
    false_atoms = int(min(examples - facts, max(tuning.FALSE_ATOMS_A_FACT * facts, examples / 3)))
    trials = int(np.clip(seconds * tuning.TRIALS_A_SECOND, *tuning.TRIALS))
    chains = int(np.clip(seconds * tuning.CHAINS_A_SECOND, *tuning.CHAINS))
    work = float(np.clip(seconds * tuning.CHAIN_WORK_A_SECOND, *tuning.CHAIN_WORK))
    return Effort(facts, false_atoms, trials, chains, work, longest)


def _search_target(atoms: Atoms, effort: Effort, seed: int, used: Callable[[], float]) -> list[Fit]:
    rng = np.random.default_rng([seed, atoms.target.relation])
    examples = draw_examples(atoms, effort, rng, used)
    candidates = Candidates(atoms.target, examples, effort, rng)
    candidates.add_chains(examples.chains, lambda: used() > tuning.COUNTING_SHARE)
    return fit_path(examples, candidates, atoms.log_odds, rng, used)


def _chosen(every: Sequence[Atoms], paths: dict[int, list[Fit]], facts: Sequence[int]) -> Found:
    """Takes from each target's path the fit under the penalty that is best on all the held-out facts together."""

    def under(penalty: float) -> dict[int, Fit]:
        return {k: next((f for f in path if f.penalty <= penalty), path[-1]) for k, path in paths.items()}

    def merit(penalty: float) -> float:
        # The second term decides when too few facts were held out to tell.
        gain = sum(fit.held_out for fit in under(penalty).values())
        return gain - abs(np.log(penalty / tuning.USUAL_PENALTY)) / 2

    penalty = max((p for p in tuning.RULE_PENALTIES if p <= tuning.LARGEST_FINAL_PENALTY), key=merit)
    fits = under(penalty)
    rules = [
        Rule(atoms.target.relation, body, weight)
        for k, atoms in enumerate(every)
        for body, weight in (fits[k].terms if k in fits else [(None, atoms.log_odds)])
    ]
    held = sum(int(facts[k] * tuning.HELD_OUT_SHARE) for k in fits)
    return Found(rules, len(fits), penalty, sum(fit.held_out for fit in fits.values()) / max(held, 1))


def search(
    sizes: Sequence[int],
    relations: Sequence[Relation],
    targets: Sequence[Target],
    conditions: Sequence[Condition] = (),
    *,
    seconds: float,
    seed: int = 0,
    longest: int = 3,
    blocks: Sequence[np.ndarray] | None = None,
    progress: Callable[[Found], None] | None = None,
) -> Found:
    """Finds and weighs rules for each target, within a time limit.

    Args:
        sizes: The number of constants of each type.
        relations: The listed facts.
        targets: The relations that get rules.
        conditions: Sets of constants that a rule may ask either end to be in.
        seconds: The time limit. The search ends sooner if no rule is left that pays its penalty.
        seed: Of all the sampling.
        longest: The most steps in a chain, up to three.
        blocks: For each type, the database of each constant, or -1 if it is in all. No atom spans two.
        progress: Is given the rules so far, in the caller's thread.
    """
    clock = Clock(seconds)
    if not targets:
        return Found([], 0, tuning.USUAL_PENALTY, 0.0)
    graph = Multigraph(sizes, relations, conditions)
    every = [Atoms(graph, target, None if blocks is None else np.concatenate(blocks)) for target in targets]
    loads = np.array([len(atoms.true) + graph.size * tuning.FACTS_A_CONSTANT for atoms in every])
    shares = loads**tuning.TIME_BY_FACTS * [len(atoms.true) * atoms.false_count > 0 for atoms in every]
    waiting = [k for k in np.argsort(-shares, kind="stable").tolist() if shares[k]]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = max(1, min(cores, tuning.SEARCH_THREADS, len(waiting)))
    planned = seconds * np.minimum(1, workers * shares / max(shares.sum(), 1))
    efforts = [_effort(len(atoms.true), time, longest) for atoms, time in zip(every, planned, strict=True)]
    facts = [effort.facts for effort in efforts]
    paths: dict[int, list[Fit]] = {}
    lock, stopped = threading.Lock(), threading.Event()

    def work(k: int) -> None:
        with lock:
            share = min(1, workers * shares[k] / shares[waiting].sum())
            waiting.remove(k)
        if (left := clock.remaining) <= 0 or stopped.is_set():
            return
        # The small targets at the end seldom need all their time, so the early ones may borrow.
        own = Clock(left * min(0.95, tuning.BORROWED_TIME * share))

        def used() -> float:
            return np.inf if stopped.is_set() or own.remaining <= 0 else own.elapsed / own.limit

        paths[k] = _search_target(every[k], efforts[k], seed, used)

    with threadpool_limits(1, "blas"), ThreadPoolExecutor(workers) as pool:
        running = {pool.submit(work, k) for k in list(waiting)}
        try:
            while running:
                done, running = wait(running, tuning.PROGRESS_SECONDS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                if progress is not None and done and running:
                    progress(_chosen(every, paths.copy(), facts))
        finally:
            stopped.set()
    return _chosen(every, paths, facts)
