"""Errors and whole-command times of the image options, as multiples of the plain command's."""

import json
import time

import measure

from knncli.io import fetch
from knncli.io.registry import REGISTRY

PLAIN = ("mnist", "--k 3")
TARGETS = {
    PLAIN: "",
    ("mnist", "--deskew --k 3"): "",
    ("mnist", "--deskew --shift 1 --k 3"): "",
    ("mnist", "--deskew --edges --k 3"): "68 errors, 2x",
    ("mnist", "--deskew --metric idm --k 3"): "55 errors, 6x",
    ("mnist", "--deskew --metric idm --rule plane --k 5"): "",
    ("fashion-mnist", "--k 3"): "",
    ("fashion-mnist", "--metric idm --k 3"): "",
    ("fashion-mnist", "--edges --k 3"): "",
    ("fashion-mnist", "--edges --rule plane --k 60"): "780 errors, 4x",
}
ROUNDS = 4  # the first may compile


def main():
    is_here = {
        name: not REGISTRY[name].mirrors or fetch.is_cached(REGISTRY[name]) for name, _ in TARGETS
    }
    times = {setting: [] for setting in TARGETS if is_here[setting[0]]}
    errors = {}
    for _ in range(ROUNDS):  # in turn, so that a busy moment slows every setting alike
        for name, options in times:
            command = [measure.KNN, "evaluate", "--dataset", name, "--json", *options.split()]
            started = time.perf_counter()
            (row,) = json.loads(measure.output_of(command, None))["rows"]
            times[name, options].append(time.perf_counter() - started)
            errors[name, options] = row["total"] - row["correct"]

    measure.print_head("Data set", "`evaluate` with", "Errors in 10,000", "Time", "Ratio", "Target")
    for setting, seconds in times.items():
        (name, options), best = setting, min(seconds)
        cells = errors[setting], measure.duration(best), f"{best / min(times[PLAIN]):.1f}x"
        measure.print_row(name, f"`{options}`", *cells, TARGETS[setting])
