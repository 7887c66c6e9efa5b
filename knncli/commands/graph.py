"""`knn nearest`: list each row's neighbours, a batch at a time, so that memory stays bounded."""

import io
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from knncli.columns.dataset import Dataset, Part, Queries
from knncli.commands import wording
from knncli.commands.config import ConfigOptions
from knncli.commands.formats import Columns, as_csv
from knncli.commands.job import Files, Job, Result, csv_path, load_data, out_option
from knncli.errors import InputError, MissingExtraError, did_you_mean
from knncli.evaluation.experiment import make_models
from knncli.evaluation.options import SeedOptions, SpeedOptions
from knncli.evaluation.runner import check_k, open_runner
from knncli.evaluation.splits import Fold, each_row_from_the_others
from knncli.io.options import DataOptions, InputOptions
from knncli.model.model import Model
from knncli.model.options import ModelOptions
from knncli.options import ONE_K, SWITCH, Option, Section
from knncli.plots.rows import Example, RowLabels, distance_text
from knncli.resources import check_fits_in_memory, slices
from knncli.search.searcher import Neighbours

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

    from knncli.plots.style import Chart

CHUNK_EDGES, CHUNK_BYTES = 2**17, 2**23
BYTES_PER_EDGE = 32  # its distance and its row, twice while the batches are joined
MOST_DRAWN_QUERIES, MOST_DRAWN_NEIGHBOURS = 60, 20
USUAL_PICTURES, USUAL_ROWS = 12, 6


@dataclass(frozen=True, eq=False, kw_only=True)
class GraphOptions(
    SpeedOptions, SeedOptions, ConfigOptions, ModelOptions, InputOptions, DataOptions
):
    omitted: ClassVar[tuple[str, ...]] = (
        *("rule", "weights", "temperature", "class_weights", "positive", "threshold"),
        *("vote_tie", "distance_tie", "keep", "independent"),
    )

    k: Option[tuple[int, ...]] = Option(
        Section.COMMON, ONE_K, "How many neighbours to list, by default 10.", ()
    )
    include_self: Option[bool] = Option(
        Section.COMMON,
        SWITCH,
        "List each row as its own first neighbour, before its k others, as scikit-learn expects.",
        False,
    )
    input: Option[Any] = InputOptions.variant(
        "input",
        help="The rows, or images, to find neighbours for. By default, those of --dataset itself.",
    )
    target: Option[str | None] = DataOptions.variant(
        "target",
        help="The column of labels to show. By default, one named label, target or class.",
    )
    group: Option[str | None] = DataOptions.variant(
        "group", help="A column of groups, which is never a feature.", section=Section.COLUMNS
    )
    time: Option[str | None] = DataOptions.variant(
        "time", help="A column of times, which is never a feature.", section=Section.COLUMNS
    )
    seed: Option[int] = SeedOptions.variant(
        "seed", help="The random seed for the folds that --learn uses.", section=Section.MODEL
    )
    out: Option[str | None] = out_option(
        "Save a .csv, .parquet or .npz file. The last holds a sparse matrix. By default, a CSV is "
        "printed."
    )


class GraphJob(Job):
    """List each row's nearest neighbours.

    The output is a CSV with a line for each neighbour. The data needs no labels.

    \b
    Example:
      knn nearest --dataset iris --k 10 --out graph.npz
    """

    options: GraphOptions
    default_k = 10

    def check(self) -> None:
        options = self.options
        if options.include_self and options.input is not None:
            raise InputError(
                "--include-self is for the graph of --dataset itself: the rows of --input are not "
                "among its rows. Leave out one of the two."
            )
        self.data = data = load_data(options, self.console, "named")
        (self.model,) = make_models(options, data, options.search)
        if self.model.reads_labels and np.isnan(data.train.targets).any():
            raise InputError(
                f"--learn needs a target on every row, and some rows have no {data.target!r}. "
                "Fill those in, or leave out --learn."
            )
        self.folds = [Fold(part="queries")]
        if data.queries is None:
            self.folds = each_row_from_the_others(data, self.model.reads_labels, options.seed)
        voters = self.folds[0].voters(data)
        (self.k,) = options.k or [max(1, min(self.default_k, voters))]
        check_k(self.k, voters, f"of {data.name}" if data.queries else "other than the row itself")
        self.console.note(wording.about_rows(data))
        self.console.note(f"Distance: {', '.join(wording.about_models([self.model], ['weights']))}")

    def files(self) -> Files:
        out = self.options.out
        return [] if out is None or out == "-" else [_graph_file(out)]

    def printed(self) -> str | None:
        return None if self.files() else "csv"

    def run(self) -> Result:
        return self.graph()

    def graph(self) -> "Graph":
        """Give the graph, which searches nothing until it is read."""
        every_query = np.arange(len(asking_part(self.data).features))
        batches = partial(self.search, every_query)
        if self.options.include_self:
            return Graph(self.data, self.model, self.k + 1, lambda: _after_self(batches()), True)
        return Graph(self.data, self.model, self.k, batches)

    def search(self, chosen: np.ndarray) -> Iterator[Neighbours]:
        """Yield the (batch, k) neighbours of the (queries,) rising places in the part that asks."""
        with open_runner(self.options, self.console, len(chosen)) as runner:
            for batch in runner.neighbours(self.data, self.folds, self.model, self.k, chosen):
                self.data.check_unchanged()
                yield batch


@dataclass(repr=False)
class Graph(Result):
    """An edge from each query to each of its k nearest rows, the nearest first.

    Args:
        batches: Searches for the (batch, k) neighbours, as places in the training part. A command
            streams them, and Python holds them all.
        includes_self: The first of the k is the query itself.
    """

    data: Dataset
    model: Model
    k: int
    batches: Callable[[], Iterator[Neighbours]]
    includes_self: bool = False
    held: Neighbours | None = None

    def hold(self) -> Neighbours:
        """Search now if that is still to do, and keep the (queries, k) lists."""
        if self.held is None:
            check_fits_in_memory(self.shape[0], self.k, BYTES_PER_EDGE)
            self.held = Neighbours(*map(np.concatenate, zip(*self.batches(), strict=True)))
        return self.held

    @property
    def shape(self) -> tuple[int, int]:
        return len(asking_part(self.data).features), len(self.data.train.rows)

    @cached_property
    def matrix(self) -> "csr_matrix":
        """The distances, as a sparse (queries, rows) matrix, as in the `.npz` file."""
        from scipy.sparse import csr_matrix

        distances, rows = self.hold()
        starts = np.arange(len(rows) + 1) * self.k
        # A copy, since SciPy may sort a matrix's entries in place.
        return csr_matrix((distances.ravel(), rows.ravel(), starts), self.shape, copy=True)

    def classes(self) -> Sequence[str]:
        return self.model.task.classes

    def columns(self) -> Columns:
        return self._edges(self.hold(), slice(0, self.shape[0]))

    def chunks(self, form: str) -> Iterable[bytes]:
        """Give the form "csv", "parquet" or "npz", searching only as far as it is read."""
        batches = self.batches() if self.held is None else iter([self.held])
        if form == "npz":
            return _npz_chunks(batches, self.shape, self.k)
        if form == "parquet":
            return _parquet_chunks(self._tables(batches))
        return (as_csv(table, has_header=not at) for at, table in enumerate(self._tables(batches)))

    def render(self, form: str) -> bytes:
        return b"".join(self.chunks(form))

    def figure(self, queries: Sequence[int | str] = ()) -> "Chart":
        """Draw some queries beside their neighbours, by number or ID; by default, a few."""
        chosen = chosen_queries(self.data, [str(query) for query in queries])
        others = Neighbours(*(part[chosen, int(self.includes_self) :] for part in self.hold()))
        return Neighbourhoods(self.data, self.model, chosen, others).figure()

    def _tables(self, batches: Iterable[Neighbours]) -> Iterator[Columns]:
        done = 0
        for batch in batches:
            for part in slices(len(batch.rows), CHUNK_EDGES // self.k):
                lists = batch.of(part)
                yield self._edges(lists, slice(done, done := done + len(lists.rows)))

    def _edges(self, lists: Neighbours, span: slice) -> Columns:
        """Lay out the (queries, k) lists of a span of the queries, with one edge on each row."""
        data, asking, k = self.data, asking_part(self.data), self.k
        queries, rows = np.arange(span.start, span.stop).repeat(k), lists.rows.ravel()
        columns: dict = {
            "query": asking.rows[queries] if isinstance(asking, Part) else queries,
            "rank": np.tile(np.arange(1, k + 1), len(lists.rows)),
            "row": data.train.rows[rows],
            "distance": lists.distances.ravel(),
        }
        if data.target:
            spelt = self.model.task.as_text
            if isinstance(asking, Part):
                columns["query_label"] = spelt(asking.targets[queries])
            columns["row_label"] = spelt(data.train.targets[rows])
        if asking.ids is not None:
            columns["query_id"] = asking.ids[queries]
        if data.train.ids is not None:
            columns["row_id"] = data.train.ids[rows]
        if data.texts:
            columns["query_text"] = data.text_of(asking.features[queries])
            columns["row_text"] = data.text_of(data.train.features[rows])
        return columns


@dataclass(repr=False)
class Neighbourhoods(Result):
    """A few queries to be drawn: `lists` has the (queries, k) neighbours of the `chosen` places."""

    data: Dataset
    model: Model
    chosen: np.ndarray
    lists: Neighbours

    def __post_init__(self) -> None:
        self.rows = RowLabels(self.data, self.data.queries)
        positions = self.chosen + (0 if self.data.queries is None else self.rows.trained)
        distances, others = (part[:, :MOST_DRAWN_NEIGHBOURS].tolist() for part in self.lists)
        self.examples = [
            Example("", *each) for each in zip(positions, others, distances, strict=True)
        ]

    def summary(self) -> list[str]:
        rows, lines = (
            self.rows,
            [["query", "label", "text", "nearest", "label", "text", "distance"]],
        )
        for each in self.examples:
            pair = each.position, each.neighbours[0]
            said = [
                text for at in pair for text in (rows.name(at), rows.label(at), rows.text(at, 40))
            ]
            lines.append([*said, distance_text(each.distances[0])])
        used = [at for at in range(len(lines[0])) if any(line[at] for line in lines[1:])]
        cells = [[line[at] for at in used] for line in lines]
        return wording.table(cells, "<" * (len(used) - 1) + ">").split("\n")

    def figure(self) -> "Chart":
        from knncli.plots import neighbours

        (drawn, k), count = self.lists.rows.shape, len(asking_part(self.data).features)
        settings = [f"k = {k}", *wording.about_models([self.model], ["weights"])]
        if drawn < count:
            settings.append(f"{drawn} of {count:,} queries")
        if k > MOST_DRAWN_NEIGHBOURS:
            settings.append(f"the nearest {MOST_DRAWN_NEIGHBOURS} shown")
        title = [f"Nearest neighbours in {wording.title_of(self.data.name)}", " · ".join(settings)]
        if not neighbours.suits_scatter(self.rows, self.examples):
            return neighbours.draw_neighbours(self.rows, [("", self.examples)], title)
        is_to_scale = self.model.options.scale == "none"
        return neighbours.draw_neighbours_on_scatter(self.rows, self.examples, title, is_to_scale)


def asking_part(data: Dataset) -> Part | Queries:
    """Give the part whose rows are the queries."""
    return data.queries or data.train


def chosen_queries(data: Dataset, names: Sequence[str]) -> np.ndarray:
    """Find the (queries,) places of the named rows, by ID or else by number. By default, a few."""
    count = len((asking := asking_part(data)).features)
    if not names:
        shown = min(count, USUAL_PICTURES if data.image_shape else USUAL_ROWS)
        # A data set is often sorted by class, so its first rows would all be alike.
        return np.arange(shown) * (count // shown if isinstance(asking, Part) else 1)
    if len(names) > MOST_DRAWN_QUERIES:
        raise InputError(f"--queries takes at most {MOST_DRAWN_QUERIES} rows, not {len(names):,}.")
    numbers = asking.rows if isinstance(asking, Part) else np.arange(count)
    ids = np.empty(0, object) if asking.ids is None else asking.ids
    places = []
    for name in names:
        matches = np.flatnonzero(ids == name)
        if not len(matches) and name.isdecimal() and len(name) < 19:
            matches = np.flatnonzero(numbers == int(name))
        if not len(matches):
            raise InputError(
                f"--queries: there is no row {name!r}.{did_you_mean(name, ids[:10_000])} "
                f"The rows are numbered from {numbers.min()} to {numbers.max()}."
            )
        places.append(int(matches[0]))
    return np.array(list(dict.fromkeys(places)))


def _after_self(batches: Iterable[Neighbours]) -> Iterator[Neighbours]:
    """Start each of the training rows' (batch, k) lists with the row itself, at distance 0."""
    done = 0
    for distances, rows in batches:
        own = np.arange(done, done := done + len(rows))
        yield Neighbours(np.insert(distances, 0, 0, axis=1), np.insert(rows, 0, own, axis=1))


def _graph_file(out: str) -> tuple[Path, str]:
    form = os.path.basename(out).rpartition(".")[2].lower() if "." in out else ""
    if form == "parquet" and find_spec("pyarrow") is None:
        raise MissingExtraError("Writing Parquet", "formats")
    if form in ("parquet", "npz"):
        return Path(os.path.expanduser(out)), form
    if form in ("npy", "png", "svg", "pdf", "json", "tsv", "xlsx", "gz", "zip"):
        raise InputError(f"Cannot write '{out}': the name must end in .csv, .parquet or .npz.")
    return csv_path(out), "csv"


class _Pipe(io.RawIOBase):
    """A file for a library to write to, whose `take` hands on what has come so far."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        self.pieces.append(bytes(content))
        return len(self.pieces[-1])

    def take(self) -> bytes:
        content, self.pieces = b"".join(self.pieces), []
        return content


def _parquet_chunks(tables: Iterable[Columns]) -> Iterator[bytes]:
    """Make each table a row group of one file."""
    import pyarrow
    from pyarrow import parquet

    def as_array(cells: Any) -> Any:
        try:
            return pyarrow.array(cells)
        except UnicodeEncodeError:  # a file's name may hold any bytes; a CSV escapes them alike
            return pyarrow.array(
                [cell.encode(errors="backslashreplace").decode() for cell in cells]
            )

    pipe = _Pipe()
    groups = (pyarrow.table({name: as_array(each[name]) for name in each}) for each in tables)
    first = next(groups)
    with parquet.ParquetWriter(pipe, first.schema) as writer:
        for group in chain([first], groups):
            writer.write_table(group)
            yield pipe.take()
    yield pipe.take()


def _npz_chunks(batches: Iterable[Neighbours], shape: tuple[int, int], k: int) -> Iterator[bytes]:
    """Write batches of (queries, k) lists as the CSR matrix that `scipy.sparse.load_npz` reads.

    `save_npz` would need the whole matrix in memory. Here the rows go straight into the archive,
    while the distances wait for their turn in a temporary file.
    """
    edges, pipe = shape[0] * k, _Pipe()
    index = np.dtype("<i4" if max(edges, *shape) < 2**31 else "<i8")
    with SpooledTemporaryFile(CHUNK_BYTES) as distances, zipfile.ZipFile(pipe, "w") as archive:

        def rows() -> Iterator[bytes]:
            for batch in batches:
                distances.write(batch.distances.astype("<f8").tobytes())
                yield batch.rows.astype(index).tobytes()
            distances.seek(0)

        starts = (
            (np.arange(part.start, part.stop) * k).astype(index).tobytes()
            for part in slices(shape[0] + 1, CHUNK_BYTES // index.itemsize)
        )
        members: list[tuple[str, str, tuple[int, ...], Iterable[bytes]]] = [
            ("indices", index.str, (edges,), rows()),
            ("indptr", index.str, (shape[0] + 1,), starts),
            ("format", "|S3", (), [b"csr"]),
            ("shape", "<i8", (2,), [np.array(shape, "<i8").tobytes()]),
            ("data", "<f8", (edges,), iter(partial(distances.read, CHUNK_BYTES), b"")),
        ]
        for name, dtype, lengths, pieces in members:
            entry = zipfile.ZipInfo(f"{name}.npy")  # with a fixed date, so the bytes repeat
            entry.create_system = 0
            with archive.open(entry, "w", force_zip64=True) as member:
                header = {"descr": dtype, "fortran_order": False, "shape": lengths}
                np.lib.format.write_array_header_1_0(member, header)
                for piece in pieces:
                    member.write(piece)
                    yield pipe.take()
    yield pipe.take()
