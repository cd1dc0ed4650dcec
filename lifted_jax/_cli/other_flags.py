"""Alchemy's flags, and the main ones of Tuffy and LoMRF, turned into ours before click reads the command line."""

import math
from collections import deque
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any, NamedTuple

import click

from lifted_jax._cli.report import note
from lifted_jax._errors import InputError

_GIVEN = "lifted_jax.other_flags"
_TRUTHS: dict[str, bool] = dict.fromkeys(("1", "t", "true", "y", "yes", "on"), True)
_TRUTHS |= dict.fromkeys(("0", "f", "false", "n", "no", "off"), False)
_MARGINALS = ["--task", "sum", "--until", "marginals"]
_READS = "-i", "-e", "-f", "-t"  # our short flags whose value is a file to read
_TUFFY_SPELLINGS = {"-mln": "-i", "-evidence": "-e", "-query": "-q", "-queryFile": "-f", "-result": "-r"}
_SPELLINGS = _TUFFY_SPELLINGS | {"-cwa": "-cw", "-owa": "-ow"}  # those two are LoMRF's


class Flag(NamedTuple):
    """A flag of another tool. `ours` turns its value into our arguments, or into None if it is not needed."""

    takes_value: bool
    ours: Callable[[str], list[str] | None]
    tool: str = "Alchemy"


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
        advice = "write it as each formula's weight, and pass --dialect alchemy"
        raise InputError(f"has no counterpart for a mean other than 0; {advice}")


def _with_em(_: str) -> list[str]:
    note("-withEM is not needed: atoms marked ? are summed out, and so are the unlisted ones of --open P")
    return []


def _inference_type(value: str) -> list[str]:
    if value.lower() not in ("map", "marginal"):
        raise InputError(f"needs map or marginal, not {value!r}")
    return ["--task", "map"] if value.lower() == "map" else _MARGINALS


_BOTH = {
    **_unneeded(
        "lazy lazyNoApprox lazyLowState hard breakHardClauses lateSa testConvergence",
        "memLimit mwsMaxSteps tries targetWt heuristic tabuLength burnMinSteps burnMaxSteps minSteps maxSteps "
        "subInterval numRuns numSwap numSolutions saRatio saTemperature numChains delta epsilonError "
        "fracConverged walksatType samplesPerTest",
    ),
    "-seed": _renamed("--seed"),
    "-queryEvidence": _refused(
        "has no counterpart; to make the unlisted atoms of a predicate false, pass --closed P, "
        "and mark those to infer with ? in the database"
    ),
}
_HYBRID = "is for continuous variables, which are not supported"
INFER = {
    **_BOTH,
    **_unneeded(
        "lifted useHC useCT explicitRep SA PrintSamplePerIteration",
        "convThresh convIterations hcCreateType hcCreateNoise lncIter noHC SAInterval SATempDownRatio propstdev",
    ),
    **dict.fromkeys(("-m", "-a"), _switch("--task", "map")),
    **dict.fromkeys(("-ms", "-p", "-simtp"), _switch(*_MARGINALS)),
    **dict.fromkeys(("-bp", "-efbp"), _switch("--task", "sum", "--method", "bp")),
    **dict.fromkeys(("-maxSeconds", "-MaxSeconds"), _time(1)),
    "-marginal": Flag(False, lambda _: _MARGINALS, "Tuffy"),
    "-infer": Flag(True, _inference_type, "LoMRF"),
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
LEARN = {
    **_BOTH,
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


def was_given(flag: str) -> bool:
    """Whether the user typed another tool's flag, for those whose meaning no flag of ours has in full."""
    return flag in click.get_current_context().meta[_GIVEN]


def _is_unknown(word: str, own: Container[str]) -> bool:
    """Whether it is a flag that click would blame on its first letter, or read as that letter with a value."""
    if word[:1] != "-" or not word[1:2].isalpha() or word.split("=")[0] in own:
        return False
    names_no_file = word[:2] in _READS and word[2:].isalpha() and not Path(word[2:]).exists()
    return word[:2] not in own or f"-{word}" in own or names_no_file


class TranslatingCommand(click.Command):
    """A command that also takes `flags`. Where one of its own says otherwise, that counts."""

    def __init__(self, *args: Any, flags: dict[str, Flag], **options: Any) -> None:
        super().__init__(
            *args, epilog="Alchemy's flags also work, and the main ones of Tuffy and LoMRF.", **options
        )
        self.flags = flags

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given, rest = self._separated(ctx, args)
        ours = {}
        for name in filter(given.__contains__, self.flags):
            try:
                ours[name] = self.flags[name].ours(given[name])
            except InputError as error:
                raise InputError(f"{self.flags[name].tool}'s {name} {error}") from None
        if len(tasks := [name for name, words in ours.items() if words and words[0] == "--task"]) > 1:
            raise InputError(f"{tasks[0]} and {tasks[1]} each choose what to infer, and how; give one")
        if unneeded := [name for name in given if ours[name] is None]:
            verb = "is" if len(unneeded) == 1 else "are"
            note(f"{', '.join(unneeded)} {verb} not needed here, and ignored; --time-limit sets the effort")
        ctx.meta[_GIVEN] = given
        return super().parse_args(ctx, [*(word for words in ours.values() for word in words or ()), *rest])

    def _separated(self, ctx: click.Context, args: list[str]) -> tuple[dict[str, str], list[str]]:
        """The other tools' flags with their values, less the switches that are turned off; and all other words."""
        options = [option for option in self.get_params(ctx) if isinstance(option, click.Option)]
        own = {name: not option.is_flag for option in options for name in option.opts}
        given, rest, words = {}, [], deque(args)
        while words and words[0] != "--":
            word = words.popleft()
            word = _SPELLINGS[word] if _SPELLINGS.get(word) in own else word
            if word not in self.flags:
                if _is_unknown(word, own):
                    raise click.NoSuchOption(word, possibilities=[*self.flags, *own], ctx=ctx)
                rest += [word, words.popleft()] if own.get(word) and words else [word]
            elif self.flags[word].takes_value:
                if not words:
                    raise InputError(f"{self.flags[word].tool}'s {word} needs a value")
                given[word] = words.popleft()
            elif not words or words[0].lower() not in _TRUTHS or _TRUTHS[words.popleft().lower()]:
                given[word] = ""
        return given, [*rest, *words]
