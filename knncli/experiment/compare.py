"""A paired test of two sets of predictions for the same rows."""

from pathlib import Path

import numpy as np

from knncli.errors import InputError
from knncli.experiment.saved import read_predictions
from knncli.model import scores


def compare(baseline: Path, candidate: Path) -> dict:
    """The candidate's `verdict` is "better", "worse" or "no clear difference"."""
    before, after = read_predictions(baseline), read_predictions(candidate)
    is_classified = "correct" in before[0]
    reason = None
    if is_classified != ("correct" in after[0]):
        reason = "one holds classes and the other regression"
    elif len(before) != len(after):
        reason = f"they have {len(before):,} and {len(after):,} rows"
    else:
        for old, new in zip(before, after, strict=True):
            if old["row"] != new["row"]:
                reason = f"only one has row {min(old['row'], new['row'])}"
            elif old["truth"] != new["truth"]:
                reason = (
                    f"row {old['row']} is {old['truth']!r} in one and {new['truth']!r} in the other"
                )
            if reason:
                break
    if reason:
        raise InputError(
            f"'{baseline}' and '{candidate}' come from different test rows: {reason}. "
            "Evaluate both on the same data, with the same split and --seed."
        )

    truths = np.array([row["truth"] for row in before])
    old_guesses, new_guesses = (
        np.array([row["prediction"] for row in rows]) for rows in (before, after)
    )
    score = scores.accuracy_scores if is_classified else scores.error_scores
    result: dict = {"baseline": score(truths, old_guesses), "candidate": score(truths, new_guesses)}
    if is_classified:
        old_right, new_right = old_guesses == truths, new_guesses == truths
        lost, gained = int((old_right & ~new_right).sum()), int((new_right & ~old_right).sum())
        p_value = scores.mcnemar(old_right, new_right)
        result |= {"only_baseline_right": lost, "only_candidate_right": gained, "p_value": p_value}
        is_clear, is_worse = p_value < scores.SIGNIFICANCE, lost > gained
    else:
        change, low, high = scores.squared_error_change(old_guesses - truths, new_guesses - truths)
        result |= {"mse_change": change, "ci_low": low, "ci_high": high}
        is_clear, is_worse = low > 0 or high < 0, change > 0
    return result | {
        "verdict": ("worse" if is_worse else "better") if is_clear else "no clear difference"
    }
