"""Choose the settings of `--metric idm` on MNIST's training rows. No test row is used.

Each of the last 30,000 training images is classified (deskewed, k = 3) from the other 59,999.
One setting is varied at a time, and keeps the value with the fewest errors; the cheaper of equals.
"""

import time

import numpy as np
from knncli.model.rules import Rule
from knncli.search.neighbourhood import neighbourhoods

from knncli.data.load import load
from knncli.model import images, votes
from knncli.search.idm import ImageDistortion, Tuning
from knncli.search.searcher import SearchOptions
from knncli.search.threads import usable_cores
from knncli.spec.data import LoadSpec

VALIDATION = np.arange(30_000, 60_000)
START = Tuning(shortlist=500, blur=1, warp=2, cap=2**30)
TRIALS = {
    "cap": [2**30, 2**23, 2**22, 2**21, 2**20],
    "warp": [1, 2, 3],
    "blur": [0, 1, 2, 3, 4],
    "shortlist": [100, 250, 500, 1000, 2000],
}


def main():
    data = load(LoadSpec("mnist"), print)
    rows, labels = images.deskewed(data.train.features, data.image_shape, True), data.train.targets
    ballots, effort = votes.ballots_for(labels, 10), SearchOptions(threads=usable_cores())
    errors = {}

    def validate(tuning):
        if tuning not in errors:
            started = time.perf_counter()
            model = ImageDistortion(rows, data.image_shape, effort, None, tuning)
            (hood,) = neighbourhoods(
                model, rows[VALIDATION], 3, ballots, share=True, own_rows=VALIDATION[:, None]
            )
            (winners,), _ = votes.classify(hood, ballots, [3], Rule("uniform", "nearest", "share"))
            errors[tuning] = int((winners != labels[VALIDATION]).sum())
            print(f"{tuning}: {errors[tuning]} errors, {time.perf_counter() - started:.0f} s")
        return errors[tuning]

    best = START
    for name, values in TRIALS.items():
        best = min((best._replace(**{name: value}) for value in values), key=validate)
    print("Chosen:", best)


if __name__ == "__main__":
    main()
