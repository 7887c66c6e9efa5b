"""Whatever a file holds, loading gives sound arrays or a clear error."""

import os
from pathlib import Path
from random import Random

import numpy as np
import pytest
from loading import load

from knncli.commands.evaluate import EvaluateOptions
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


def loads(dataset, **options):
    """Say whether the files load, having checked the arrays and the messages."""
    messages, data = [], None
    try:
        data = load(LoadOptions(dataset, **options), messages.append)
    except KnnError as error:
        messages.append(str(error))
    else:
        for part in filter(None, [data.train, data.test]):
            assert part.features.shape == (len(part.targets), len(data.feature_names))
            assert not np.isinf(part.features).any()
            assert np.isfinite(part.targets).all()
    assert all(message.isprintable() for message in messages), messages
    return data is not None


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
        loaded += loads(**options)
    assert loaded > ROUNDS / 20


def lines_of(head, row):
    return (head + "".join(row.format(n % 2, n * 0.37, n % 5) + "\n" for n in range(14))).encode()


FORMATS = {
    "dense.arff": lines_of(
        "% c\n@relation r\n@attribute 'a b' real\n@attribute d date 'yyyy-MM-dd'\n"
        "@attribute s string\n@attribute class {c0,c1}\n@data\n",
        "{1},2020-01-1{2},'t {2}',c{0} % c",
    ),
    "sparse.arff": lines_of(
        "@relation r\n@attribute a real\n@attribute b {0,1,2,3,4}\n@attribute c {c0,c1}\n@data\n",
        "{{0 {1}, 1 {2}, 2 c{0}}}, {{2}}",
    ),
    "orange.tab": lines_of("a\tb\tm\ty\nc\td\ts\tc0 c1\n\t\tmeta\tclass\n", "{1}\t{2}\tt\tc{0}"),
    "sparse.svm": lines_of("# c\n", "{0} qid:1 1:{1} 4:{2}"),
    "vectors.csv": lines_of("v,w,label\n", '"[{1}, {2}, 1e-3]",({2} {1}),c{0}'),
    "images-idx3-ubyte": bytes([0, 0, 8, 3, 0, 0, 0, 14, 0, 0, 0, 2, 0, 0, 0, 2, *range(56)]),
}
SYNTAX = [
    *(bytes([byte]) for byte in b"{}[]():=@\\\x02\x0d\x0e\x7f"),
    b"@data\n",
    b"class",
    b"99999",
]


def mutated(random, sample):
    """Put scraps, or pieces of the file itself, in a few places. Half go near the top."""
    text = bytearray(sample)
    for _ in range(random.choice([1, 1, 1, 2, 6])):
        at, other = (random.randint(0, len(text) // random.choice([1, 4])) for _ in range(2))
        piece = random.choice([*random.choices(SCRAPS + SYNTAX, k=3), text[other : other + 20]])
        text[at : at + random.choice([0, 1, 1, 1, 4, 30, 9999])] = piece
    return text


@pytest.mark.parametrize("name", FORMATS)
def test_damaged_formats(tmp_path, name):
    random, sample, loaded = Random(0), FORMATS[name], 0
    whole, broken, labels = (tmp_path / each for each in (f"whole-{name}", name, "labels.txt"))
    whole.write_bytes(sample)
    labels.write_text("a\nb\n" * 7)
    options = {"dataset": str(whole)} | ({"labels": str(labels)} if "idx" in name else {})
    assert loads(**options)
    for _ in range(ROUNDS // 15):
        broken.write_bytes(mutated(random, sample))
        role = random.choice(["dataset", "dataset", "test", "input"])
        loaded += loads(**options | {role: str(broken)})
    assert loaded


SETTINGS = 'k = 3\nmetric = "l1"\nscale = "minmax"\nignore = ["1"]\ntest-size = 0.25\n'
VALUES = [
    "true",
    "-1",
    "0",
    "nan",
    "1e99",
    '""',
    '"\\u0000"',
    "[]",
    "[[1]]",
    "{a = 1}",
    "2020-01-01",
]


@pytest.mark.parametrize(
    ("command", "head"),
    [
        ("evaluate --dataset iris --config", ""),
        ("run", '[[run]]\ncommand = "evaluate"\ndataset = "iris"\n'),
    ],
)
def test_damaged_configs(knn, command, head):
    random, codes = Random(0), set()
    keys = [option.flag for option in EvaluateOptions.declared().values()]
    keys.remove("scheduler")  # its value would be taken for an address
    for _ in range(ROUNDS // 15):
        odd_key = f"{head}{random.choice(keys)} = {random.choice(VALUES)}\n".encode()
        text = random.choice([odd_key, mutated(random, (head + SETTINGS).encode())])
        Path("a.toml").write_bytes(text)
        done = knn(command, "a.toml")
        assert done.code in (0, 2, 3), (text, done.err)
        codes.add(done.code)
    assert {0, 2} <= codes
