"""Whatever a table holds, loading gives sound arrays or a clear error."""

import os
from random import Random

import numpy as np
from loading import load

from knncli.errors import KnnError
from knncli.io.options import LoadOptions
from knncli.io.registry import REGISTRY

ROUNDS = int(os.environ.get("KNN_FUZZ_ROUNDS", "1500"))
SCRAPS = [
    *(char.encode() for char in ",;\t| \"'\n\r#.-%$?01a\0\x0c\x1b\x1f\x85\u00a0\u2028\ufeff٣²山"),
    *(b"", b"NA", b"nan", b"inf", b"1e999", b"1,234", b"label", b"id", b"\xff", b"9" * 400),
]
OPTIONS = {
    "target": ["1", "2", "label", "species", "²"],
    "features": [("1",), ("3", "2")],
    "ignore": [("1",)],
    "categorical": [("1",), ("3",)],
    "group": ["1", "2"],
    "keep": [("1",), ("2", "2")],
    "task": ["classify", "regress"],
    "train_rows": [slice(3), slice(None, None, -2)],
    "test_rows": [slice(1, 4)],
    "image_shape": [(2, 2)],
    "encoding": ["latin-1", "utf-16"],
    "sep": [",", ";", "space", "."],
    "decimal": [",", "."],
    "skip_rows": [0, 1, 50],
    "header": [True, False],
}


def damaged(random, sample):
    header, *rows = sample.splitlines(keepends=True)
    rows = random.sample(rows, random.choice([0, 1, 2, 5, 5, 30, 30, 30]))
    text = bytearray(b"".join([header] * (random.random() < 0.7) + rows))
    text = text.replace(b",", random.choice([b",", b",", b";", b"\t", b" "]))
    for _ in range(random.choice([0, 0, 1, 1, 2, 8])):
        at = random.randint(0, len(text))
        text[at : at + random.choice([0, 1, 4, 60])] = random.choice(SCRAPS)
    return text if random.random() < 0.9 else b"".join(random.choices(SCRAPS[:16], k=20))


def test_damaged_tables(tmp_path):
    random = Random(0)
    samples = [REGISTRY[name].table.read_bytes() for name in ("iris", "penguins", "auto-mpg")]
    loaded = 0
    for _ in range(ROUNDS):
        sample = random.choice(samples)
        options = {name: random.choice(v) for name, v in OPTIONS.items() if random.random() < 0.07}
        for name in ("dataset", *random.sample(["test", "input"], random.choice([0, 0, 1, 2]))):
            (tmp_path / name).write_bytes(damaged(random, sample))
            options[name] = str(tmp_path / name)
        messages = []
        try:
            dataset = load(LoadOptions(options.pop("dataset"), **options), messages.append)
        except KnnError as error:
            messages.append(str(error))
        else:
            loaded += 1
            for part in filter(None, [dataset.train, dataset.test]):
                assert part.features.shape == (len(part.targets), len(dataset.feature_names))
                assert not np.isinf(part.features).any()
                assert np.isfinite(part.targets).all()
        assert all(message.isprintable() for message in messages), messages
    assert loaded > ROUNDS / 20
