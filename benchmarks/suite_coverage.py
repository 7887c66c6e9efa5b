"""How often a 95% interval holds the true score, and how often a paired test cries wolf.

Each trial draws 200 rows of 6 columns. The true score is the mean, over all the trials, of the
same model's score on 2,000 fresh rows. The paired test compares two models that are equally good:
each sees the signal, and its own columns of noise.
"""

import json
import tempfile
from pathlib import Path

import measure
import numpy as np

import knncli
from knncli.commands.compare import CompareJob, CompareOptions
from knncli.console import Console

TRIALS, ROWS, FRESH_ROWS, COLUMNS = 400, 200, 2000, 6
SPLITS = {
    "10 folds": {},
    "10 folds, k = 1": {"k": 1},
    "Leave-one-out": {"folds": "loo"},
    "Hold-out": {"test_size": 0.3},
    "5 folds, choosing k": {"folds": 5, "k": "1,5,15"},
}


def draw(random, rows, task, signal, columns=COLUMNS):
    features = random.normal(size=(rows, columns))
    target = signal * (features[:, 0] + features[:, 1]) + random.normal(size=rows)
    return features, (target > 0).astype(int) if task == "classify" else target


def interval_and_truth(seed, task, signal, options):
    random, score = np.random.default_rng(seed), "accuracy" if task == "classify" else "rmse"
    data = draw(random, ROWS, task, signal)
    result = knncli.evaluate(data, task=task, quiet=True, **options).document()
    trained = ROWS - round(ROWS * options.get("test_size", 0))
    fresh = knncli.evaluate(
        (data[0][:trained], data[1][:trained]),
        test=draw(random, FRESH_ROWS, task, signal),
        task=task,
        k=options.get("k"),
        quiet=True,
    )
    beats_baseline = result["against_baseline"] == "better"
    return *result[f"{score}_interval"], fresh.row[score], beats_baseline


def false_alarms(seed, task, signal, options, folder):
    """Whether `sweep-k`, and whether `compare`, finds two equally good models to differ."""
    features, target = draw(np.random.default_rng(seed), ROWS, task, signal, 2 * COLUMNS - 2)
    views = [(features[:, columns], target) for columns in (range(6), [0, 1, 6, 7, 8, 9])]
    sweep = knncli.sweep(views, task=task, quiet=True, **{"k": 5} | options)
    paths = [str(folder / name) for name in "ab"]
    for view, path in zip(views, paths, strict=True):
        result = knncli.evaluate(view, task=task, quiet=True, **options)
        Path(path).write_bytes(result.render("predictions"))
    compared = CompareJob(CompareOptions(baseline=paths[0], candidate=paths[1]), Console()).run()
    return not sweep.as_good, json.loads(compared.render("json"))["p_value"] < 0.05


def main():
    heads = "Covered", "Better than the baseline", "False alarms: sweep-k", "compare"
    measure.print_head("Score", "Data", "Split", *heads)
    for task, score in (("classify", "Accuracy"), ("regress", "RMSE")):
        for signal in (0, 1):
            for name, options in SPLITS.items():
                trials = [interval_and_truth(n, task, signal, options) for n in range(TRIALS)]
                low, high, true, better = np.array(trials).T
                rates = [np.mean((low <= true.mean()) & (true.mean() <= high)), better.mean()]
                if "choosing" not in name:
                    with tempfile.TemporaryDirectory() as folder:
                        given = task, signal, options, Path(folder)
                        rates += list(np.mean([false_alarms(n, *given) for n in range(TRIALS)], 0))
                cells = [f"{rate:.1%}" for rate in rates] + [""] * (4 - len(rates))
                measure.print_row(score, "Signal" if signal else "Noise", name, *cells)


if __name__ == "__main__":
    main()
