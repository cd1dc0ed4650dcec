"""What `lifted-jax infer` asks of a model beside its main run: probabilities, reasons, samples and best worlds."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from lifted_jax._cli.report import note
from lifted_jax._errors import InputError, Refusal, within_limits
from lifted_jax._formats.mln.query import asked, is_atom, items
from lifted_jax._formats.named import name_and_state, separated
from lifted_jax._models.mln import MLN
from lifted_jax._models.model import Model
from lifted_jax._queries.events import parse_event
from lifted_jax._queries.explain.question import check_atom, explain, explain_from_evidence
from lifted_jax._queries.explain.reasons import Explanation
from lifted_jax._queries.probability import probability, probability_bounds
from lifted_jax._queries.ranking import top_k
from lifted_jax._queries.samples import DEPENDENT, sample
from lifted_jax._runtime.clock import Clock
from lifted_jax._solve.result import Result, plain

_SHOWN = 12  # scores, which fill about a line
_STORED_REASONS = 100_000  # for one atom in the JSON, which are written within about a second


@dataclass
class Answers:
    """The answers to the command's questions, by their text.

    `worlds` has the JSON's fields for samples and best worlds.
    """

    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)
    estimates: dict[str, float] = field(default_factory=dict)
    worlds: dict[str, Any] = field(default_factory=dict)
    explanations: list[Explanation] = field(default_factory=list)

    def added_to(self, fields: dict[str, Any]) -> dict[str, Any]:
        if self.estimates:
            fields = fields | {"marginals": (fields["marginals"] or {}) | self.estimates}
        if self.explanations:
            fields = fields | {"explanations": {own.atom: _reasons(own) for own in self.explanations}}
        return fields | ({"probability_bounds": self.bounds} if self.bounds else {}) | self.worlds

    def lines(self) -> Iterator[str]:
        for text, (low, high) in self.bounds.items():
            about = f"is about {self.estimates[text]:.6f}, and " if text in self.estimates else ""
            yield f"P({text}) {about}is in [{low:.6f}, {high:.6f}]"
        if "samples" in self.worlds:
            count, effective = len(self.worlds["samples"]), self.worlds["samples_effective"]
            worth = f", worth {effective:,.0f} independent" * (self.worlds["samples_from"] in DEPENDENT)
            yield f"{count:,} samples, from {self.worlds['samples_from']}{worth}"
        if best := self.worlds.get("top"):
            scores = " ".join(f"{world['score']:.6f}" for world in best[:_SHOWN]) + " ..." * (
                len(best) > _SHOWN
            )
            yield f"The {len(best):,} best worlds{'' if best[-1]['exact'] else ' that were found'} score {scores}"
        yield from map(str, self.explanations)


@dataclass(frozen=True)
class Questions:
    """The questions that the command answers after its main run.

    `events` are keyed by their text, and those among the `formulas` get an estimate too.
    """

    model: Model
    events: dict[str, Any]
    formulas: set[str]
    explained: list[str]
    args: SimpleNamespace

    @staticmethod
    def of(model: Model, query: list[str], args: SimpleNamespace) -> "Questions":
        """Reads the questions from the arguments, and finds any mistake before the time is spent."""
        if args.samples and args.json_path is None:
            raise InputError("--samples writes them to the JSON; add --json FILE")
        if isinstance(model, MLN):
            texts = [*(text for text, _ in asked(query) if not is_atom(text)), *items(args.events)]
            formulas = {text for text in texts if not is_atom(text)}
            events = {
                text if text in formulas or '"' in text else text.replace(" ", ""): text for text in texts
            }
        else:
            formulas = set()
            listed = (_states(text) for given in args.events for text in separated(given))
            events = {"^".join(map("=".join, states.items())): states for states in listed}
        for event in events.values():
            parse_event(model, event)
        split = items if isinstance(model, MLN) else separated
        explained = [atom for given in args.explain for atom in split(given)]
        for atom in explained:
            check_atom(model, atom)
        return Questions(model, events, formulas, explained, args)

    def __len__(self) -> int:
        return len(self.events) + bool(self.args.samples) + bool(self.args.top)

    def without_a_run(self, clock: Clock) -> Answers | None:
        """The explanations, if nothing else is asked for and the evidence is enough for them."""
        args, answers = self.args, Answers()
        wanted = args.json_path, args.result_path, args.plot_path, args.checkpoint, args.resume, args.task
        if not self.explained or len(self) or any(wanted):
            return None
        for atom in self.explained:
            if isinstance(found := within_limits(explain_from_evidence, self.model, atom, clock), Refusal):
                return None
            answers.explanations.append(found)
        return answers

    def answered(self, method: Any, clock: Clock, result: Result) -> Answers:
        model, args, answers = self.model, self.args, Answers()
        left = iter(range(len(self), 0, -1))

        def options() -> dict[str, Any]:
            return {"time_limit": max(clock.remaining, 0) / next(left), "seed": args.seed}

        # These read the main run's result and are quick, so no time is kept back for them.
        for atom in self.explained:
            found = within_limits(explain, model, atom, result, time_limit=max(clock.remaining, 0))
            note(found) if isinstance(found, Refusal) else answers.explanations.append(found)
        for text, event in self.events.items():
            if text in self.formulas:
                answer = probability(model, event, method=method, **options())
                answers.bounds[text] = answer.lower, answer.upper
                if answer.estimate is not None:
                    answers.estimates[text] = answer.estimate
            else:
                answers.bounds[text] = probability_bounds(model, event, method, gap=args.gap, **options())
        # The main result is still worth writing if these are beyond the time or the model.
        for count, ask in ((args.samples, _samples), (args.top, _best)):
            found = within_limits(ask, model, count, method, options()) if count else {}
            if isinstance(found, Refusal):
                note(found)
            else:
                answers.worlds |= found
        return answers


def _reasons(explanation: Explanation) -> list[dict[str, Any]]:
    """JSON has no infinity, and a hard formula's push needs its sign, so that is text."""
    return [
        own._asdict() | {"nats": own.nats if math.isfinite(own.nats) else f"{own.nats:+}"}
        for own in explanation[:_STORED_REASONS]
    ]


def _states(text: str) -> dict[str, str]:
    states: dict[str, str] = {}
    for pair in list(map(name_and_state, separated(text, "^"))) or [None]:
        if pair is None:
            raise InputError(f"the event must be VARIABLE=STATE, or several joined by ^, not {text!r}")
        if states.setdefault(*pair) != pair[1]:
            raise InputError(f"the event {text!r} gives variable {pair[0]} two states")
    return states


def _samples(model: Model, count: int, method: Any, options: dict[str, Any]) -> dict[str, Any]:
    samples = sample(model, count, method=method, **options)
    names, states = samples._listed()
    worlds = [dict(zip(map(str, names), row, strict=True)) for row in states.tolist()]
    return {
        "samples": worlds,
        "samples_exact": samples.exact,
        "samples_from": samples.source,
        "samples_effective": samples.effective_count,
    }


def _best(model: Model, count: int, method: Any, options: dict[str, Any]) -> dict[str, Any]:
    worlds = top_k(model, count, method=method if method and "map" in method.tasks else None, **options)
    return {"top": [{"score": w.score, "exact": w.exact, "assignment": plain(w.assignment)} for w in worlds]}
