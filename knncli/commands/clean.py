"""`knn clean`: apply the decisions on an audit's findings to a copy of the data."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from knncli.columns.column import Columns
from knncli.columns.dataset import Dataset, Part
from knncli.columns.load import Loader, TargetUse
from knncli.columns.matching import match_columns
from knncli.commands.config import ConfigOptions
from knncli.commands.findings import GIVEAWAY, HEADINGS, KINDS, Audit, hash_cells
from knncli.commands.job import Files, Job, Provenance, Result, load_data
from knncli.console import Console
from knncli.errors import InputError
from knncli.evaluation.options import QuietOptions, SplitOptions
from knncli.files import Folder
from knncli.io import readers
from knncli.io.cells import cell_text, number
from knncli.io.delimited import read_cells
from knncli.io.options import DataOptions, LoadOptions, TestSetOptions
from knncli.io.rewrite import Edit, edited_copy, folder_of_part
from knncli.io.source import Request, Table
from knncli.io.textfile import TextFile
from knncli.options import DATA, OUTPUT, Option, Section
from knncli.text import counted, from_cell, listed, quoted

if TYPE_CHECKING:
    import pandas as pd

ACTIONS = ("keep", "drop", "relabel")
PARTS = ("train", "test")
NEEDED = ("issue", "part", "row", "label", "suggested")


@dataclass(frozen=True, eq=False, kw_only=True)
class CleanOptions(QuietOptions, ConfigOptions, TestSetOptions, DataOptions):
    omitted = ("independent",)

    findings: Option[Any] = Option(
        Section.COMMON,
        DATA,
        "The CSV of an audit, as its review page saves it. Its action column says keep, drop or "
        "relabel, and a blank keeps.",
        is_required=True,
    )
    drop: Option[tuple[str, ...]] = Option(
        Section.COMMON,
        KINDS,
        "Drop every finding of these kinds that has no action of its own. The kinds are "
        f"{', '.join(HEADINGS)}.",
        (),
    )
    out: Option[str | None] = Option(
        Section.COMMON,
        OUTPUT,
        "The cleaned copy of --dataset: a file of its kind, or a new folder.",
    )
    test_out: Option[str | None] = Option(
        Section.COMMON, OUTPUT, "The cleaned copy of the test part."
    )
    test: Option[Any] = TestSetOptions.variant("test", help="The test set that was audited.")
    test_size: Option[float | None] = SplitOptions.variant(
        "test_size", help="The audit's --test-size. Its test rows are then rows of --dataset."
    )


class Finding(NamedTuple):
    """One line of the findings, with its cells as text. A column that the file lacks is blank."""

    place: str
    issue: str
    part: str
    row: str
    label: str
    suggested: str
    other_row: str = ""
    distance: str = ""
    id: str = ""
    text: str = ""
    column: str = ""
    hash: str = ""
    action: str = ""

    def mismatch(self, said: str) -> InputError:
        return InputError(
            f"{self.place} does not match the data: {said}. Give the data that was audited, with "
            "the same options for its rows and columns, such as --target."
        )


@dataclass(frozen=True)
class Audited:
    """A part of the data: its whole table, and the rows that were loaded from it.

    Attributes:
        target: The table's column of targets, if it has one.
        places: Where it has each column of the training table.
    """

    data: Dataset
    part: Part
    table: Table
    target: int | None
    places: dict[int, int]

    def position(self, finding: Finding) -> int:
        """Find a finding's row among the loaded ones, and see that it is the row that was audited."""
        if (at := self.positions.get(number(finding.row))) is None:
            raise finding.mismatch(f"{self.table.source} has no row {quoted(finding.row)} in use")
        row = f"row {finding.row} of {self.table.source}"
        if finding.label and self.target_of(finding.label) != self._rounded(self.part.targets[at]):
            raise finding.mismatch(f"{row} does not have the label {quoted(finding.label)}")
        for name, cell in (("ID", finding.id), ("text", finding.text)):
            if cell and not self._holds(at, cell):
                raise finding.mismatch(f"{row} does not have the {name} {quoted(cell)}")
        return at

    @cached_property
    def positions(self) -> dict[float | None, int]:
        return {row: at for at, row in enumerate(self.part.rows.tolist())}

    def target_of(self, cell: str) -> float | None:
        """Read a label as a class number, or as a regression target; None if it is neither."""
        if self.data.classes is None:
            value = number(cell.replace(",", "."))
            return None if value is None or not np.isfinite(value) else self._rounded(value)
        if cell in self.data.classes:
            return self.data.classes.index(cell)
        return next((at for at, x in enumerate(self.data.classes) if _is_same(x, cell)), None)

    @cached_property
    def spellings(self) -> dict[float, Any]:
        """For each class here, the value that most of its rows store."""
        column = self.table.labels or self.table.only(self.target or 0, "")
        stored = np.asarray(column.values).ravel()[self.part.rows]
        pairs = Counter(zip(self.part.targets.tolist(), stored.tolist(), strict=True))
        return dict(pair for pair, _ in reversed(pairs.most_common()))

    def _holds(self, at: int, cell: str) -> bool:
        """Look for an ID or a text among all a row's cells, so that --id need not be given again."""
        values: Any = self.table.values
        held = [] if self.part.ids is None else [self.part.ids[at]]
        if self.table.file_names is None:
            held += map(cell_text, getattr(values, "iloc", values)[self.part.rows[at]])
        pieces = [piece for text in held for piece in text.split("|")]  # this joins several texts
        wanted = filter(str.strip, cell.split("|"))
        return all(any(_is_same(one, other) for other in pieces) for one in wanted)

    @staticmethod
    def _rounded(value: float) -> float:
        return float(f"{value:.15g}")  # as a CSV has it


class CleanJob(Job):
    """Write a copy of the data with an audit's findings dropped or relabelled.

    All the rest stays as it is, and the input is never changed. Give the same options for rows
    and columns as the audit had.

    \b
    Example:
      knn clean --dataset train.csv --findings reviewed.csv --out cleaned.csv
    """

    options: CleanOptions

    def check(self) -> None:
        """Only name the files, since an earlier job of `knn run` may still write the findings."""
        options = self.options
        if isinstance(options.data, Dataset) or isinstance(options.test, Dataset):
            raise InputError(
                "A loaded data set cannot be cleaned. Give its path or its data frame."
            )
        if "-" in [x for x in (options.data, options.labels, options.test) if isinstance(x, str)]:
            raise InputError("Standard input cannot be cleaned. Save it as a file first.")
        self.outputs: dict[str, Path] = {}
        for name, out, labels in (
            ("train", options.out, options.labels),
            ("test", options.test_out, options.test_labels),
        ):
            if out is not None:
                self.outputs[name] = path = Path(os.path.expanduser(out))
                if isinstance(labels, str):
                    ending = Path(labels).suffix
                    self.outputs[f"{name} labels"] = path.with_name(f"{path.stem}-labels{ending}")

        inputs = (options.data, options.test)
        for folder in (x for x in inputs if isinstance(x, str) and not readers.built_in(x)):
            for path in self.outputs.values():
                if Path(folder).expanduser().resolve() in path.resolve().parents:
                    raise InputError(
                        f"'{path}' is inside the input {folder!r}. Choose another place."
                    )

    def files(self) -> Files:
        if "train" not in self.outputs:
            raise InputError("Missing option '--out'. Name the cleaned copy of the data.")
        return [(path, name) for name, path in self.outputs.items()]

    def run(self) -> "Cleaning":
        options = self.options
        findings, record = _read_findings(options.findings, options.drop)
        use: TargetUse = "optional" if any(each.label for each in findings) else "none"
        settings = record.get("settings", {})
        # What the audit was told, or asked, need not be said again.
        known = ("target", "task") if use == "optional" and settings.get("features") else ()
        roles = {name: getattr(options, name) or settings.get(name) for name in known}
        options = CleanOptions.of(options, **roles)
        quiet = Console(True, self.console.ask)  # notes on what is filled in would mislead here
        data = load_data(options, quiet, use)
        _check_record(record, data, options)
        loader = Loader(LoadOptions.of(options), quiet, use)
        parts = _opened(data, loader)
        is_held_out = bool(options.test_size or settings.get("test_size"))
        names = {"train": "train", "test": "train" if is_held_out else "test"}
        by_part: dict[str, list[Finding]] = {name: [] for name in parts}
        for finding in findings:
            if names[finding.part] in parts:
                by_part[names[finding.part]].append(finding)
            elif finding.action != "keep":
                raise finding.mismatch(
                    "it is about a test row, and there is no --test or --test-size"
                )
        for name, own in by_part.items():
            _check_hashes([x for x in own if x.hash], parts[name])
            _check_copies([x for x in own if x.issue == "duplicate"], parts[name])
        columns = _dropped_columns(findings, parts["train"])
        edits = {
            name: _edit(own, parts[name], parts["train"], columns) for name, own in by_part.items()
        }
        contents = self._contents(edits, loader) if self.outputs else {}
        data.check_unchanged()
        return Cleaning(edits, contents)

    def _contents(self, edits: dict[str, Edit], loader: Loader) -> dict[str, bytes | Folder]:
        """Make each output. A source that holds both parts has both in its copy."""
        options, outputs, test = self.options, self.outputs, edits.get("test")
        if test is None and "test" in outputs:
            raise InputError("--test-out needs a test part. Give it with --test.")
        is_changed = test is not None and (test.dropped or test.relabelled or test.columns)
        if is_changed and options.test is not None and "test" not in outputs:
            raise InputError("The test set changes too, so name its copy with --test-out.")
        request = Request("", "--dataset", loader.options, self.console.note)
        held = [edits["train"], *([test] if test and options.test is None else [])]
        contents = {"train": edited_copy(options.data, held, request, outputs["train"])}
        request = replace(request, options=replace(loader.options, skip_rows=None))
        if test and "test" in outputs:
            given = options.test
            if given is None and test.table.file_names is not None:
                given = str(folder_of_part(Path(options.data).expanduser(), test.table))
            contents["test"] = edited_copy(given, [test], request, outputs["test"])
        for name, given in (("train", options.labels), ("test", options.test_labels)):
            if out := outputs.get(f"{name} labels"):
                table, column = loader.open_labels(given, len(edits[name].table), "--labels")
                edit = replace(edits[name], table=table, target=column, columns=frozenset())
                contents[f"{name} labels"] = edited_copy(given, [edit], request, out)
        return contents


@dataclass(repr=False)
class Cleaning(Result):
    """The cleaned data.

    Args:
        edits: What changed in the "train" part, and in any "test" part.
        contents: What each output gets.
    """

    edits: dict[str, Edit]
    contents: dict[str, bytes | Folder]

    @cached_property
    def data(self) -> Any:
        """The cleaned training part: a data frame, an array, or a pair `(X, y)`."""
        return self.edits["train"].applied()

    @cached_property
    def test(self) -> Any:
        """The cleaned test part, or None."""
        return self.edits["test"].applied() if "test" in self.edits else None

    @cached_property
    def table(self) -> "pd.DataFrame":
        """The cleaned training part, as a data frame with any labels last."""
        return self.edits["train"].labelled_frame()

    def summary(self) -> list[str]:
        lines = []
        for edit in self.edits.values():
            said = (
                f"{edit.table.source}: kept {len(edit.kept):,} of {counted(len(edit.table), 'row')}, "
                f"dropped {len(edit.dropped):,} and relabelled {len(edit.relabelled):,}."
            )
            names = [edit.table.names[at] for at in sorted(edit.columns)]
            lines.append(
                said + f" Dropped the column{'s' * (len(names) > 1)} {listed(names)}." * bool(names)
            )
        return lines

    def render(self, form: str) -> bytes:
        """Give the bytes of an output that is a file: "train", "test", or the labels of either."""
        content = self.contents[form]
        assert isinstance(content, bytes)
        return content

    def chunks(self, form: str) -> Iterable[bytes]:
        content = self.contents[form]
        return content if isinstance(content, Folder) else [content]


def _read_findings(given: Any, drop: Sequence[str]) -> tuple[list[Finding], dict]:
    """Give the findings, each with an action, and the audit's JSON record if it is at hand."""
    record = json.loads(given.render("json")) if isinstance(given, Audit) else {}
    if isinstance(given, str):
        source, path = repr(given), Path(given).expanduser()
        names, lines = _lines_of_file(path, source)
        beside = path.with_name(path.stem.partition("-reviewed")[0] + ".json")
        with suppress(OSError, ValueError):
            record = json.loads(beside.read_bytes())
    elif hasattr(frame := given.table if record else given, "iloc"):
        source, names = "the findings", list(map(str, frame.columns))
        cells = frame.astype(object).where(frame.notna(), None).to_numpy()
        lines = {f"row {at}": list(map(cell_text, row)) for at, row in enumerate(cells)}
    else:
        raise InputError("Give the findings as a path, a data frame or the result of `audit`.")
    names = [name.lower() for name in names]
    if lacking := [name for name in NEEDED if name not in names]:
        raise InputError(
            f"There is no column {lacking[0]!r} in {source}. Give the CSV of `knn audit`."
        )
    if "action" not in names and not drop:
        raise InputError(
            f"There is no column 'action' in {source}. Save it from the audit's review page, add "
            f"that column, or name the kinds to drop, as in --drop duplicate."
        )
    findings = []
    for place, row in lines.items():
        known = {
            name: cell for name, cell in zip(names, row, strict=True) if name in Finding._fields[1:]
        }
        finding = Finding(f"{source}, {place}", **known)
        usual = "drop" if finding.issue in drop else "keep"
        findings.append(finding := finding._replace(action=finding.action.lower() or usual))
        for name, allowed in (("issue", HEADINGS), ("part", PARTS), ("action", ACTIONS)):
            if (cell := getattr(finding, name)) not in allowed:
                raise InputError(
                    f"{finding.place}: the {name} is {quoted(cell)}. Write one of {listed(allowed)}."
                )
    is_audit = isinstance(record, dict) and {"counts", "settings", "data_hash"} <= record.keys()
    return findings, record if is_audit else {}


def _lines_of_file(path: Path, source: str) -> tuple[Sequence[str], dict[str, list[str]]]:
    """Give a CSV's header, and its cells by line. An audit may have found nothing."""
    if (text := TextFile(path, source, None)).line_count <= 1:
        return text.first_lines[0].split(","), {}
    table, columns = read_cells(path)
    rows = zip(table.lines or (), zip(*columns, strict=True), strict=False)
    return table.names, {f"line {line}": list(map(from_cell, row)) for line, row in rows}


def _check_record(record: dict, data: Dataset, options: CleanOptions) -> None:
    """Compare the data with the hash in an audit's record, if both were loaded in the same way."""
    loaded = {
        "target": data.target,
        "features": None if data.image_shape else list(data.feature_names),
        "image_shape": data.image_shape and list(data.image_shape),
    }
    settings = record.get("settings", {})
    narrowing = ("train_rows", "test_rows", "test_size", "group", "time")
    is_comparable = (
        record
        and all(settings.get(name) == value for name, value in loaded.items())
        and not any(settings.get(name) or getattr(options, name) for name in narrowing)
        and ("leak" in record["counts"]) == (data.test is not None)
    )
    if is_comparable and record["data_hash"] != Provenance({}, [data], [], []).data_hash:
        raise InputError(
            "The findings do not match the data: the audit's JSON record has the hash of other "
            "values. Give the data that was audited, with the same options for its columns, or "
            "audit it again."
        )


def _opened(data: Dataset, loader: Loader) -> dict[str, Audited]:
    """Open the whole tables again, of which `data` holds only the rows and columns in use."""
    options, encoder, source = loader.options, data.encoder, loader.open_training()
    assert encoder is not None
    own = {at: at for at in range(source.main.width)}
    parts = {"train": Audited(data, data.train, source.main, encoder.target_column, own)}
    test = source.test if options.test is None else loader.open_like(options.test, "--test", data)
    if test is not None and data.test is not None:
        test = loader.with_labels(test, options.test_labels, "--test-labels")
        needs_target = bool(data.target) and test.labels is None
        places, target = match_columns(
            Columns(test), encoder, options.target, needs_target, (), loader.console.note
        )
        named = {at: test.names.index(x) for at, x in enumerate(encoder.names) if x in test.names}
        parts["test"] = Audited(
            data, data.test, test, None if test.labels else target, named | dict(places)
        )
    return parts


def _check_hashes(findings: Sequence[Finding], audited: Audited) -> None:
    """See that each row has the values that the review page hashed, if the columns are the same."""
    positions = np.array([audited.position(each) for each in findings], np.intp)
    cells = hash_cells(audited.data, audited.part, positions)
    for finding, cell in zip(findings, cells, strict=True):
        if cell != finding.hash and cell.partition("-")[0] == finding.hash.partition("-")[0]:
            raise finding.mismatch(f"row {finding.row} of {audited.table.source} has other values")


def _check_copies(duplicates: Sequence[Finding], audited: Audited) -> None:
    """See that exact duplicates are still alike, which tells even where all the labels match.

    They need not be equal, since the audit may have ignored some columns.
    """
    exact = [x for x in duplicates if number(x.distance) == 0 and not x.text]
    pairs = [
        [audited.position(x), audited.position(Finding(*x[:3], x.other_row, "", ""))] for x in exact
    ]
    rows = (np.nan_to_num(audited.part.features[pair]) for pair in pairs)
    if exact and np.mean([np.mean(one == other) for one, other in rows]) < 1 / 2:
        raise exact[0].mismatch("the rows that it lists as exact duplicates differ")


def _dropped_columns(findings: Sequence[Finding], train: Audited) -> list[int]:
    giveaways = [each for each in findings if each.issue == GIVEAWAY]
    for finding in giveaways:
        if finding.column not in train.table.names:
            raise finding.mismatch(f"{train.table.source} has no column {quoted(finding.column)}")
        if finding.action == "relabel":
            raise InputError(f"{finding.place}: a column cannot be relabelled. Write keep or drop.")
    return [train.table.names.index(each.column) for each in giveaways if each.action == "drop"]


def _edit(findings: Sequence[Finding], own: Audited, train: Audited, columns: list[int]) -> Edit:
    """Turn a part's findings into an edit. A row that any finding drops is dropped."""
    dropped: set[int] = set()
    relabelled: dict[int, Any] = {}
    for finding in (each for each in findings if each.issue != GIVEAWAY):
        row = int(own.part.rows[own.position(finding)])
        if finding.action == "drop":
            dropped.add(row)
        elif finding.action == "relabel":
            value = own.target_of(finding.suggested) if own.data.target else None
            if value is None:
                raise InputError(
                    f"{finding.place}: the row cannot be relabelled as {quoted(finding.suggested)}. "
                    f"Write {'a class of the data' if own.data.classes else 'a number'} in the "
                    "column 'suggested', or change the action."
                )
            if own.data.classes:
                value = own.spellings.get(value, train.spellings.get(value, finding.suggested))
            if relabelled.setdefault(row, value) != value:
                raise InputError(f"{finding.place}: an earlier line gives row {row} another label.")
    if len(dropped) == len(own.table):
        raise InputError(f"Every row of {own.table.source} would be dropped. Keep some.")
    relabelled = {row: value for row, value in relabelled.items() if row not in dropped}
    gone = frozenset(own.places[at] for at in columns if at in own.places)
    return Edit(own.table, own.target, frozenset(dropped), relabelled, gone)


def _is_same(one: str, other: str) -> bool:
    """Compare two cells, either of which a spreadsheet may have written in its own way."""
    is_same_number = number(one) is not None and number(one) == number(other)
    return is_same_number or one.casefold().split() == other.casefold().split()
