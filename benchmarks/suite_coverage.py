"""How often a 95% interval holds the true score, and how often a paired test cries wolf.

Each trial draws 200 rows of 6 columns, of which two may carry a signal. The true score is the mean,
over many trials, of the same model's score on 2,000 fresh rows. `compare` is given two models that
are equally good: each has those two columns, and its own four of noise.
"""

import tempfile
from pathlib import Path

import measure
import numpy as np

import knncli
from knncli.commands.compare import CompareJob, CompareOptions
from knncli.console import Console

TRIALS, TRUTH_TRIALS, ROWS, FRESH_ROWS = 400, 60, 200, 2000
OTHER_COLUMNS = [0, 1, 6, 7, 8, 9]
SCORES = {"classify": "accuracy", "regress": "rmse"}
SPLITS = {
    "10 folds": {},
    "Leave-one-out, k = 1": {"folds": "loo", "k": 1},
    "5 folds, choosing k": {"folds": 5, "k": "1,5,15"},
    "Hold-out of 30%": {"test_size": 0.3},
}


def draw(random, rows, task, signal):
    features = random.normal(size=(rows, 10))
    target = signal * (features[:, 0] + features[:, 1]) + random.normal(size=rows)
    return features, (target > 0).astype(int) if task == "classify" else target


def evaluate(data, task, columns=range(6), **options):
    return knncli.evaluate((data[0][:, columns], data[1]), task=task, quiet=True, **options)


def true_score(task, signal, options):
    random, scores = np.random.default_rng(TRIALS), []
    trained = round(ROWS * (1 - options.get("test_size", 0)))
    for _ in range(TRUTH_TRIALS):
        data, (rows, targets) = (
            draw(random, count, task, signal) for count in (trained, FRESH_ROWS)
        )
        result = evaluate(data, task, test=(rows[:, :6], targets), k=options.get("k"))
        scores.append(result.row[SCORES[task]])
    return np.mean(scores)


def trial(seed, task, signal, options, truth, folder):
    """Say if the interval covers, if the baseline is beaten, and if each paired test alarms."""
    data = draw(np.random.default_rng(seed), ROWS, task, signal)
    results = [evaluate(data, task, columns, **options) for columns in (range(6), OTHER_COLUMNS)]
    paths = {side: str(folder / side) for side in ("baseline", "candidate")}
    for result, path in zip(results, paths.values(), strict=True):
        Path(path).write_bytes(result.render("predictions"))
    alarms = [
        CompareJob(CompareOptions(**paths, score=SCORES[task], cross_validated=told), Console())
        .run()
        .tests[0]
        .is_clear
        for told in ("test_size" not in options, False)
    ]
    document = results[0].document()
    low, high = document[f"{SCORES[task]}_interval"]
    return low <= truth <= high, document["against_baseline"] == "better", *alarms


def main():
    heads = "Covered", "Beats the baseline", "False alarms", "Those of a plain `compare`"
    measure.print_head("Score", "Data", "Split", *heads)
    with tempfile.TemporaryDirectory() as folder:
        for task, score in SCORES.items():
            for signal, data in enumerate(("Noise", "Signal")):
                for name, options in SPLITS.items():
                    given = task, signal, options, true_score(task, signal, options), Path(folder)
                    rates = np.mean([trial(seed, *given) for seed in range(TRIALS)], axis=0)
                    measure.print_row(score, data, name, *(f"{rate:.1%}" for rate in rates))


if __name__ == "__main__":
    main()
