"""The flags of Alchemy, Tuffy and LoMRF, from each tool's own list, with what each is here."""

import math
from collections.abc import Callable
from typing import NamedTuple

from lifted_jax._cli.report import note
from lifted_jax._errors import InputError
from lifted_jax._formats.mln.query import asked

_MARGINALS = ["--task", "sum", "--until", "marginals"]


class Flag(NamedTuple):
    """A flag of other tools. `ours` turns its value into our arguments, or into None if it is not needed."""

    takes_value: bool
    ours: Callable[[str], list[str] | None]
    dialects: tuple[str, ...] = ()  # of the tools that have it


def _switch(*ours: str) -> Flag:
    return Flag(False, lambda _: list(ours))


def _renamed(ours: str) -> Flag:
    return Flag(True, lambda value: [ours, value])


def _time(seconds: int) -> Flag:
    """A limit in units of that many seconds. Alchemy's -1 means none."""
    return Flag(
        True, lambda value: ["--time-limit", str(_real(value) * seconds)] if _real(value) > 0 else None
    )


def _refused(cause: str, takes_value: bool = False) -> Flag:
    def refuse(_: str) -> None:
        raise InputError(cause)

    return Flag(takes_value, refuse)


def _unneeded(switches: str, settings: str) -> dict[str, Flag]:
    flags = {f"-{name}": Flag(False, lambda _: None) for name in switches.split()}
    return flags | {f"-{name}": Flag(True, lambda _: None) for name in settings.split()}


def _real(value: str) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except ValueError:
        pass
    raise InputError(f"needs a number, not {value!r}")


def _prior_mean(value: str) -> None:
    if _real(value):
        advice = "write it as each formula's weight"
        raise InputError(f"has no counterpart for a mean other than 0; {advice}")


def _with_em(_: str) -> list[str]:
    note("-withEM is not needed: atoms marked ? are summed out, and so are the unlisted ones of --open P")
    return []


def _inference_type(value: str) -> list[str]:
    if value.lower() not in ("map", "marginal"):
        raise InputError(f"needs map or marginal, not {value!r}")
    return ["--task", "map"] if value.lower() == "map" else _MARGINALS


def _keeps_negative_weights(_: str) -> list[str]:
    note("-noNegWeights is ignored: negative weights stay as they are, where LoMRF would approximate them")
    return []


def _predicates(query: str) -> list[str]:
    """Tuffy names what to learn by atoms."""
    return ["-q", ",".join(text.split("(")[0] for text, _ in asked(query))]


def _merged(**tools: dict[str, Flag]) -> dict[str, Flag]:
    """One table, in which each flag knows its tools."""
    flags = {name: flag for own in tools.values() for name, flag in own.items()}
    return {
        name: flag._replace(dialects=tuple(dialect for dialect, own in tools.items() if name in own))
        for name, flag in flags.items()
    }


_ALCHEMY = {
    **_unneeded(
        "lazy lazyNoApprox lazyLowState hard breakHardClauses lateSa testConvergence",
        "memLimit mwsMaxSteps tries targetWt heuristic tabuLength burnMinSteps burnMaxSteps minSteps maxSteps "
        "subInterval numRuns numSwap numSolutions saRatio saTemperature numChains delta epsilonError "
        "fracConverged walksatType samplesPerTest mwsTries mwsTargetWt",
    ),
    "-seed": _renamed("--seed"),
    "-queryEvidence": _refused(
        "has no counterpart; to make the unlisted atoms of a predicate false, pass --closed P, "
        "and mark those to infer with ? in the database"
    ),
}
_HYBRID = "is for continuous variables, which are not supported"
_ALCHEMY_INFER = {
    **_ALCHEMY,
    **_unneeded(
        "lifted useHC useCT explicitRep SA PrintSamplePerIteration",
        "convThresh convIterations hcCreateType hcCreateNoise lncIter noHC SAInterval SATempDownRatio propstdev",
    ),
    **dict.fromkeys(("-m", "-a"), _switch("--task", "map")),
    **dict.fromkeys(("-ms", "-p", "-simtp"), _switch(*_MARGINALS)),
    **dict.fromkeys(("-bp", "-efbp"), _switch("--task", "sum", "--method", "bp")),
    **dict.fromkeys(("-maxSeconds", "-MaxSeconds"), _time(1)),
    "-hybrid": _refused(_HYBRID),
    "-contSamples": _refused(_HYBRID, takes_value=True),
    "-decision": _refused("is for utilities, which are not supported; --task mmap maximises a probability"),
    "-counts": _refused(
        "has no counterpart; in Python, lifted_jax.expectation counts a formula's groundings"
    ),
    "-outputNetwork": _refused(
        'has no counterpart; in Python, lifted_jax.write(model, "m.uai") grounds a model'
    ),
}
_ALCHEMY_LEARN = {
    **_ALCHEMY,
    **_unneeded(
        "m a p ms simtp periodic dNoPW dVP dNewton dCG cgNoPrecond dInitWithLogOdds gNoEqualPredWt",
        "infer maxSeconds dNumIter dLearningRate dMomentum dMwsMaxSubsequentSteps cgLambda cgMaxLambda "
        "gMaxIter gConvThresh",
    ),
    "-withEM": Flag(False, _with_em),
    "-d": _switch(),
    "-multipleDatabases": _switch(),
    "-noAddUnitClauses": _switch("--no-unit-clauses"),
    "-priorStdDev": _renamed("--prior"),
    "-noPrior": _switch("--prior", "inf"),  # after -priorStdDev, which it overrides
    "-priorMean": Flag(True, _prior_mean),
    "-dMaxSec": _time(1),
    "-dMaxMin": _time(60),
    "-dMaxHour": _time(3600),
}
_TUFFY = {
    **_unneeded(
        "keepData nopart activateAll dontBreak mcsatCumulative nopush rawString snap debug",
        "conf verbose dribble lineHeader threads maxFlips maxTries mcsatSamples mcsatDumpInt mcsatParam "
        "randomStep sa softT dMaxIter",
    ),
    "-mln": _renamed("-i"),
    "-closedWorld": _renamed("--closed"),
    "-timeout": _time(1),
    "-db": _refused("reads evidence from PostgreSQL, which is not supported; give a file", takes_value=True),
    "-gz": _refused("has no counterpart; pack the result afterwards"),
}
_TUFFY_INFER = {
    **_TUFFY,
    **_unneeded("printResultsAsPrologFacts", "minProb"),
    **dict.fromkeys(("-o", "-result"), _renamed("-r")),
    "-evidence": _renamed("-e"),
    "-query": _renamed("-q"),
    "-queryFile": _renamed("-f"),
    "-marginal": _switch(*_MARGINALS),
    "-dual": _refused("asks for two tasks; run once with -marginal, and once without"),
    "-mle": _refused("has no counterpart; --task mmap gives the most probable values of the query"),
    "-learnwt": _refused("is for the command `lifted-jax learn`"),
}
_TUFFY_LEARN = {
    **_TUFFY,
    **dict.fromkeys(("-e", "-evidence"), _renamed("-t")),
    **dict.fromkeys(("-r", "-result"), _renamed("-o")),
    "-query": Flag(True, _predicates),
    "-queryFile": Flag(True, lambda paths: _predicates("@" + paths.replace(",", ",@"))),
    "-learnwt": _switch(),
}
_LOMRF = {
    **_unneeded("noNegatedUnit", "ilpSolver"),
    "--input": _renamed("-i"),
    "-noNegWeights": Flag(False, _keeps_negative_weights),
    "-dynamic": _refused("runs Java classes, which is not supported; list their values as evidence", True),
}
_LOMRF_INFER = {
    **_LOMRF,
    **_unneeded(
        "satHardUnit satHardPriority unitProp lateSA f:dpart",
        "mapType ilpRounding samples pSA pBest saTemperature maxFlips maxTries targetCost numSolutions tabuLength",
    ),
    **dict.fromkeys(("-infer", "-inferType"), Flag(True, _inference_type)),
    "--result": _renamed("-r"),
    "-cwa": _renamed("--closed"),
    "-owa": _renamed("--open"),
    "-mapOutput": Flag(True, lambda _: []),
}
_LOMRF_LEARN = {
    **_LOMRF,
    **_unneeded(
        "L1Regularization printLearnedWeightsPerIteration lossAugmented nonMarginRescaling",
        "alg sigma lambda eta delta C epsilon lossScale iterations",
    ),
    "--training": _renamed("-t"),
    "-addUnitClauses": _switch("--unit-clauses"),
}
INFER = _merged(alchemy=_ALCHEMY_INFER, tuffy=_TUFFY_INFER, lomrf=_LOMRF_INFER)
LEARN = _merged(alchemy=_ALCHEMY_LEARN, tuffy=_TUFFY_LEARN, lomrf=_LOMRF_LEARN)

# LoMRF has a long name for each flag.
LONG_NAMES = {
    "--inference-type": "-inferType",
    "--closed-world-assumption": "-cwa",
    "--open-world-assumption": "-owa",
    "--map-type": "-mapType",
    "--map-output-type": "-mapOutput",
    "--sat-hard-unit": "-satHardUnit",
    "--sat-hard-priority": "-satHardPriority",
    "--ilp-rounding": "-ilpRounding",
    "--ilp-solver": "-ilpSolver",
    "--num-samples": "-samples",
    "--maximum-flips": "-maxFlips",
    "--probability-simulated-annealing": "-pSA",
    "--probability-best-search": "-pBest",
    "--maximum-tries": "-maxTries",
    "--simulated-annealing-temperature": "-saTemperature",
    "--target-cost": "-targetCost",
    "--tabu-length": "-tabuLength",
    "--number-of-solutions": "-numSolutions",
    "--use-unit-propagation": "-unitProp",
    "--late-simulated-annealing": "-lateSA",
    "--eliminate-negative-weights": "-noNegWeights",
    "--eliminate-negated-unit": "-noNegatedUnit",
    "--algorithm": "-alg",
    "--dynamic-implementations": "-dynamic",
    "--add-unit-clauses": "-addUnitClauses",
    "--maximum-iterations": "-iterations",
    "--loss-scale": "-lossScale",
    "--loss-augmented": "-lossAugmented",
    "--non-margin-rescaling": "-nonMarginRescaling",
    "--L1-regularization": "-L1Regularization",
}
