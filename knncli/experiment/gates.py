"""A gate is a bar that a score must meet, or the command exits with 3."""

import math
from dataclasses import dataclass

from knncli.errors import InputError
from knncli.evaluation.options import GateOptions
from knncli.evaluation.scores import SCORES, Score
from knncli.model.tasks import Task
from knncli.report.formats import Row, as_written


@dataclass(frozen=True)
class Gate:
    flag: str
    score: Score
    bar: float

    def missed_by(self, row: Row) -> str | None:
        """Say how the row misses the bar, if it does. One copied from a result file is met."""
        exact = row[self.score.column]
        if math.isnan(exact):
            return f"The {self.score.label} is undefined for these rows, so {self.flag} is not met."
        written = as_written(exact)
        if self.score.is_loss:
            is_met, side = min(exact, written) <= self.bar, "above"
        else:
            is_met, side = max(exact, written) >= self.bar, "below"
        said = f"The {self.score.label}, {written}, is {side} {self.flag} {self.bar}."
        return None if is_met else said


def plan_gates(spec: GateOptions, first: Score, task: Task) -> list[Gate]:
    """List the gates that the spec sets, refusing any that could not fail or could not pass."""
    asked = (
        ("--min-score", first, spec.min_score),
        ("--max-score", first, spec.max_score),
        ("--min-accuracy", SCORES["accuracy"], spec.min_accuracy),
        ("--max-rmse", SCORES["rmse"], spec.max_rmse),
    )
    gates = [Gate(flag, score, bar) for flag, score, bar in asked if bar is not None]
    for gate in gates:
        score, (lowest, highest) = gate.score, gate.score.bounds
        fitting = "--max-score" if first.is_loss else "--min-score"
        if score.task != task.name:
            problem = f"the task is {task.noun}. Use {fitting}, or set --task"
        elif gate.flag.startswith("--max") != score.is_loss:
            problem = (
                f"a {'lower' if score.is_loss else 'higher'} {score.label} is better. Use {fitting}"
            )
        elif not lowest <= gate.bar <= highest:
            problem = (
                f"the {score.label} runs from {lowest:g} to {highest:g}, and {gate.bar:g} is "
                "outside that range"
            )
        else:
            continue
        raise InputError(f"{gate.flag} cannot apply: {problem}.")
    return gates


def missed(gates: list[Gate], row: Row) -> str | None:
    return "\n".join(filter(None, (gate.missed_by(row) for gate in gates))) or None
