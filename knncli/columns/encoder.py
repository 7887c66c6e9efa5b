"""The encoder is fitted on the training table, and then turns the rows of any table into features."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from knncli.columns import dates, identifiers, kinds, spellings
from knncli.columns.column import Column, Columns, Texts
from knncli.columns.kinds import (
    Category,
    Context,
    Date,
    Documents,
    Identifier,
    Kind,
    Number,
    Text,
    Vector,
)
from knncli.columns.target import Target
from knncli.console import Note
from knncli.errors import InputError
from knncli.io.options import LoadOptions
from knncli.io.source import Layout, Table
from knncli.text import counted, first_few, listed, quoted

# Columns become rows in tiles that fit the cache. At a power of two, they would evict each other.
TILE_ROWS, TILE_COLUMNS = 4000, 64
CHUNK_CELLS = 1 << 20
EMPTY, RESTATED = "no values", "the same information as the target"

Places = Mapping[int, int]
"""Where a table has each column of the training table."""


@dataclass(frozen=True)
class Roles:
    """The columns that the options name.

    Attributes:
        metadata: The columns of `--group`, `--time` and `--id`, by option. They are never features.
        requested: The columns of `--dates` and `--text`, with their options' names.
    """

    features: list[int]
    ignore: set[int]
    categorical: set[int]
    metadata: dict[str, int]
    requested: dict[int, str]

    @classmethod
    def of(cls, options: LoadOptions, columns: Columns) -> "Roles":
        given = {"--group": options.group, "--time": options.time, "--id": options.id}
        if columns.table.file_names is not None and options.id == "file":
            del given["--id"]
        return cls(
            list(dict.fromkeys(columns.find(name, "--features") for name in options.features)),
            {columns.find(name, "--ignore") for name in options.ignore},
            {columns.find(name, "--categorical") for name in options.categorical},
            {key: columns.find(name, key) for key, name in given.items() if name is not None},
            {
                columns.find(name, f"--{option}"): option
                for option in kinds.ON_REQUEST
                for name in getattr(options, option)
            },
        )

    @property
    def taken(self) -> set[int]:
        """These have a role already, so none of them is guessed to be the target."""
        return {*self.features, *self.ignore, *self.metadata.values(), *self.requested}

    def check_apart(self, names: Sequence[str], target: int | None) -> None:
        requested = [(f"in --{option}", index) for index, option in self.requested.items()]
        for option, index in [*self.metadata.items(), *requested]:
            if index == target:
                raise InputError(f"{quoted(names[index])} cannot be both the target and {option}.")
        roles = {index: f"the {option} column" for option, index in self.metadata.items()}
        for index in self.features:
            if role := "the target" if index == target else roles.get(index):
                raise InputError(f"{quoted(names[index])} is {role}. Take it out of --features.")


@dataclass(frozen=True)
class Encoder:
    """What the training table taught. Columns go by their place in it, from 0.

    Attributes:
        source: How messages name the training table.
        names: The name of every column, whatever its role.
        features: The fitted kind of each feature column: numbers first, and then categories.
        metadata: As in `Roles`.
        time: How the `--time` column is read, if it holds dates.
        is_series: Each row is a time series, which missing values may pad.
        unused: For `dates` and `text`, the names of the columns that the option could still add.
        restated: The names of the columns that are left out for being the target in other words.
    """

    source: str
    layout: Layout
    names: tuple[str, ...]
    features: dict[int, Kind]
    target: Target | None = None
    metadata: dict[str, int] = field(default_factory=dict)
    time: Date | None = None
    is_series: bool = False
    unused: dict[str, list[str]] = field(default_factory=dict)
    restated: list[str] = field(default_factory=list)

    @classmethod
    def fit(
        cls, columns: Columns, roles: Roles, target: Target | None, context: Context
    ) -> "Encoder":
        table = columns.table
        roles.check_apart(table.names, context.target)
        if table.is_array and not (roles.taken or roles.categorical):
            features: dict[int, Kind] = dict.fromkeys(range(table.width), Number())
            return cls(
                table.source,
                table.layout,
                table.names,
                features,
                target,
                is_series=context.is_series,
            )
        context = replace(context, time=roles.metadata.get("--time"))
        chosen, restated = _choose_kinds(columns, roles, context)
        columns.reread(index for index, kind in chosen.items() if kind.is_categorical)
        fitted = {index: kind.fit(columns[index], context) for index, kind in chosen.items()}
        features = dict(sorted(fitted.items(), key=lambda item: item[1].is_categorical))
        _note_categories(columns, features, context.note)
        time = columns[roles.metadata["--time"]] if "--time" in roles.metadata else None
        date = Date(dates.is_day_first(time)) if time and dates.is_dates(time) else None
        used = [*features, *([] if context.target is None else [context.target])]
        layout = with_words(table.layout, [columns[index] for index in used])
        return cls(
            table.source,
            layout,
            table.names,
            features,
            target,
            roles.metadata,
            date,
            context.is_series,
            _unused(columns, roles, chosen, context),
            restated,
        )

    @cached_property
    def names_by_column(self) -> dict[int, list[str]]:
        """The names of the features that each feature column gives."""
        return {at: kind.feature_names(self.names[at]) for at, kind in self.features.items()}

    @cached_property
    def spans(self) -> dict[int, slice]:
        """Which features each feature column gives."""
        ends = list(accumulate(map(len, self.names_by_column.values())))
        return dict(zip(self.features, map(slice, [0, *ends], ends), strict=False))

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(name for names in self.names_by_column.values() for name in names)

    @property
    def target_column(self) -> int | None:
        return self.target.column if self.target else None

    @property
    def categories(self) -> list[Category]:
        return [kind for kind in self.features.values() if isinstance(kind, Category)]

    def takes_as_is(self, table: Table) -> bool:
        """Whether an array holds just the features, in their order, and so needs no copy."""
        if not table.is_array or table.width != len(self.feature_names):
            return False
        is_plain = all(isinstance(k, Vector) or k == Number() for k in self._distinct_kinds)
        return is_plain and list(self.features) == sorted(self.features)

    @cached_property
    def _distinct_kinds(self) -> list[Kind]:
        return list({id(kind): kind for kind in self.features.values()}.values())

    def extended(self, columns: Columns, places: Places, note: Note) -> "Encoder":
        """Take in the categories that only a test set or an input has."""
        if self.takes_as_is(columns.table):
            return self
        columns.reread(places[at] for at, kind in self.features.items() if kind.is_categorical)
        features = {
            index: kind.extended(columns[places[index]], note)
            for index, kind in self.features.items()
        }
        return self if features == self.features else replace(self, features=features)

    def encode(self, columns: Columns, places: Places, note: Note) -> np.ndarray:
        """The (rows, features) matrix that `Part.features` describes."""
        table, allows_missing = columns.table, self.layout.row_shape is None or self.is_series
        if table.is_array:
            _check_finite(np.asarray(table.values), table, allows_missing)
        if self.takes_as_is(table):
            return table.values  # type: ignore[return-value]
        blocks = [kind.encode(columns[places[index]]) for index, kind in self.features.items()]
        is_plain_array = table.is_array and all(kind == Number() for kind in self._distinct_kinds)
        matrix = _side_by_side(blocks, blocks[0].dtype if is_plain_array else _matrix_type(blocks))
        if matrix.dtype.kind == "f" and not np.isfinite(matrix).all():
            self._report_missing(matrix, columns, places, note)
            if not allows_missing:
                _check_finite(matrix, table, allows_missing=False)
        return matrix

    def _report_missing(
        self, matrix: np.ndarray, columns: Columns, places: Places, note: Note
    ) -> None:
        """Refuse an infinity, and say where numbers are missing."""
        cells = np.flatnonzero(~np.isfinite(matrix))
        widths = list(map(len, self.names_by_column.values()))
        owners = np.repeat([places[index] for index in self.features], widths)
        if len(infinite := cells[np.isinf(matrix.ravel()[cells])]):
            row, feature = divmod(int(infinite[0]), matrix.shape[1])
            place, cell = columns[int(owners[feature])].first(np.arange(len(matrix)) == row)
            raise InputError(f"{place}: {quoted(cell)} is infinite. Correct it or leave it blank.")
        counts = np.bincount(owners[cells % matrix.shape[1]]).tolist()
        named = zip(columns.names, counts, strict=False)
        remarks = [f"{count:,} in {quoted(name)}" for name, count in named if count]
        if self.is_series:
            note(
                f"{columns.table.source}: under dtw, missing numbers at the end of a row make a "
                "shorter series. Any other metric fills them in with their column's median."
            )
        elif self.layout.row_shape is None:
            note(
                f"{columns.table.source}: missing numbers are filled in with their column's "
                f"median in the training rows: {first_few(remarks)}."
            )

    def encode_metadata(self, columns: Columns, places: Places) -> dict[str, Any]:
        """The fields of a `Part` that describe its rows, as far as the table has those columns."""
        found = {key: places[index] for key, index in self.metadata.items() if index in places}
        columns.reread(index for key, index in found.items() if key != "--time")
        fields: dict[str, Any] = {"ids": self.ids(columns, places)}
        if "--group" in found:
            labels = (column := columns[found["--group"]]).typed.labels()
            _refuse_blanks(column, labels.where(lambda label: not label), "--group")
            names = tuple(sorted(labels.values))  # the order of rows must not decide the folds
            fields |= {"groups": labels.coded_as(names), "group_names": names}
        if "--time" in found:
            fields["times"] = self._times(columns[found["--time"]])
        return fields

    def ids(self, columns: Columns, places: Places) -> np.ndarray | None:
        index = places.get(self.metadata.get("--id", -1))
        return columns.table.file_names if index is None else columns[index].typed.texts.by_row()

    def _times(self, column: Column) -> np.ndarray:
        if self.time is not None:
            times = self.time.encode(column)
        elif column.parsed is not None and column.has_type("i"):
            return column.parsed.astype(np.int64)  # float64 would round a count of nanoseconds
        else:
            advice = "--time needs numbers, or dates such as 2024-01-31."
            times = np.array(column.checked_numbers(advice))
        _refuse_blanks(column, np.isnan(times), "--time")
        return times

    def to_json(self) -> dict[str, Any]:
        return vars(replace(self)) | {
            "layout": asdict(self.layout),
            "features": [[index, kind.to_json()] for index, kind in self.features.items()],
            "target": self.target and self.target.to_json(),
            "time": self.time and self.time.to_json(),
        }

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> "Encoder":
        layout = {k: tuple(v) if isinstance(v, list) else v for k, v in state["layout"].items()}
        rebuilt: dict[str, Any] = {
            "layout": Layout(**layout),  # type: ignore[arg-type]
            "names": tuple(state["names"]),
            "features": {index: kinds.from_json(kind) for index, kind in state["features"]},
            "target": state["target"] and Target.from_json(state["target"]),
            "time": state["time"] and kinds.from_json(state["time"]),
        }
        return cls(**state | rebuilt)


def with_words(layout: Layout, columns: Sequence[Column]) -> Layout:
    """Add the values of the columns that have few, by which a later file's first row is known."""
    texts = (column.values.values for column in columns if isinstance(column.values, Texts))
    words = {word for values in texts if len(values) <= 1000 for word in values}
    return replace(layout, words=tuple(sorted(words)))


def _choose_kinds(
    columns: Columns, roles: Roles, context: Context
) -> tuple[dict[int, type[Kind]], list[str]]:
    """Choose the feature columns and the kind of each, and say which columns are left out.

    Also give the names of those that are left out for restating the target.
    """
    table = columns.table
    others = {context.target, *roles.metadata.values(), *roles.ignore, *roles.requested}
    requested = sorted(roles.requested.keys() - roles.ignore)
    chosen = {index: kinds.ON_REQUEST[roles.requested[index]] for index in requested}
    left_out: dict[str, list[int]] = {}
    for index in roles.features or range(table.width):
        if index in others:
            continue
        column = columns[index]
        kind = Number if table.is_array else kinds.kind_of(column, context)
        is_asked_for = bool(roles.features) or index in roles.categorical or table.is_array
        if context.is_series and (column.is_empty or column.has_fractions):
            chosen[index] = Number  # a later series may be longer than any of these
        elif column.is_empty and not table.is_array:
            left_out.setdefault(EMPTY, []).append(index)
        elif not is_asked_for and (reason := _why_left_out(column, kind, context)):
            left_out.setdefault(reason, []).append(index)
        else:
            chosen[index] = _as_declared(column, kind, index in roles.categorical, context.note)
    if all(columns[index].is_prose and index not in roles.categorical for index in chosen):
        free = [*chosen, *left_out.get(Text.left_out, ())]  # text is all that there is to go by
        chosen |= {at: Documents for at in free if Documents.recognises(columns[at], context)}
    if not chosen:  # a counter, or the target in other words, is then all that there is to go by
        spare = [*left_out.get(Identifier.left_out, ()), *left_out.get(RESTATED, ())]
        for index in [at for at in spare if not identifiers.is_named_id(columns[at])][-1:]:
            chosen[index] = Number if columns[index].is_numeric else Category
    chosen = chosen or dict.fromkeys(left_out.get(Date.left_out, ()), kinds.Calendar)

    reports = []
    for reason, indices in left_out.items():
        if names := [table.names[index] for index in indices if index not in chosen]:
            advice = _how_to_use(columns, [at for at in indices if at not in chosen], context)
            reports.append(
                f"Left out {listed(names)}, which hold{'s' * (len(names) == 1)} {reason}."
                f"{'' if reason in (EMPTY, kinds.Records.left_out) else advice}"
            )
    if not chosen:
        advice = " ".join(reports) or "Check --target, --features, --ignore and --sep."
        raise InputError(f"{table.source} has no usable feature column. {advice}")
    for report in reports:
        context.note(report)
    return chosen, [table.names[at] for at in left_out.get(RESTATED, ()) if at not in chosen]


def _how_to_use(columns: Columns, indices: list[int], context: Context) -> str:
    for option, kind in kinds.ON_REQUEST.items():
        if fit := [
            columns.as_argument(at) for at in indices if kind.recognises(columns[at], context)
        ]:
            return f" To use the {option}, pass --{option} {','.join(fit)}."
    return " Use --features to choose the columns yourself."


def _unused(
    columns: Columns, roles: Roles, chosen: dict[int, type[Kind]], context: Context
) -> dict[str, list[str]]:
    """Find what the options could add. Columns that the user has settled are left alone."""
    settled = {context.target, *roles.categorical, *roles.requested, *roles.ignore}
    settled |= set(roles.metadata.values()) - {context.time}
    free = [
        columns[index]
        for index in roles.features or range(len(columns))
        if index not in settled and chosen.get(index) not in (Number, Vector, Documents)
    ]
    return {
        option: names
        for option, kind in kinds.ON_REQUEST.items()
        if (names := [column.name for column in free if kind.recognises(column, context)])
    }


def _why_left_out(column: Column, kind: type[Kind], context: Context) -> str:
    if declared := column.table.declared.not_features.get(column.index):
        return declared
    if kind is Text:
        spellings.check_not_numbers(column, lambda _: None)
    is_restated = kind in (Number, Category) and context.restates_target(column)
    return RESTATED if is_restated else kind.left_out


def _as_declared(column: Column, kind: type[Kind], is_named: bool, note: Note) -> type[Kind]:
    """`--categorical` and the file's own types overrule what the values look like."""
    if kind in (Vector, kinds.Records) and column.has_type("O"):
        if is_named:
            raise InputError(f"{quoted(column.name)} holds lists. Take it out of --categorical.")
        return kind
    if is_named or column.is_declared_categorical:
        return Category
    if kind in (Category, Text, Identifier) and not column.is_numeric:
        spellings.check_not_numbers(column, note)
    return kind


def _note_categories(columns: Columns, features: dict[int, Kind], note: Note) -> None:
    summaries = []
    for index, kind in features.items():
        if type(kind) is Category:
            missing = kind.texts(columns[index]).where(lambda value: not value).sum()
            extra = f", including one for {counted(missing, 'missing cell')}" if missing else ""
            count = counted(len(kind.values), "value")
            summaries.append(f"{quoted(columns.names[index])} ({count}{extra})")
    if summaries:
        note(f"Treated these columns as categories: {first_few(summaries)}.")


def _refuse_blanks(column: Column, is_blank: np.ndarray, option: str) -> None:
    if is_blank.any():
        place, _ = column.first(is_blank)
        raise InputError(f"{place} is blank. {option} needs a value on each row.")


def _check_finite(values: np.ndarray, table: Table, allows_missing: bool) -> None:
    """Check (rows, columns) in chunks, since they may be a mapped file of any size."""
    step = max(1, CHUNK_CELLS // values.shape[1])
    for start in range(0, len(values) if values.dtype.kind == "f" else 0, step):
        chunk = values[start : start + step]
        faults = np.isinf(chunk) if allows_missing else ~np.isfinite(chunk)
        if faults.any():
            row, column = np.argwhere(faults)[0]
            raise InputError(
                f"{table.place(start + row)} holds "
                f"{'NaN' if np.isnan(chunk[row, column]) else 'infinity'}, at index {column}. "
                "Arrays need finite numbers, so correct or remove that row. Missing values are "
                "filled in only for tables."
            )


def _matrix_type(blocks: Sequence[np.ndarray]) -> np.dtype:
    if all(map(_fits_bytes, blocks)):
        return np.dtype(np.uint8)
    are_embeddings = all(b.ndim == 2 and b.dtype in (np.float16, np.float32) for b in blocks)
    return np.dtype(np.float32 if are_embeddings else np.float64)


def _fits_bytes(values: np.ndarray) -> bool:
    if values.dtype.kind in "biu":  # any negative or larger number sets a higher bit
        return 0 <= int(np.bitwise_or.reduce(values, axis=None)) <= 255
    return bool(values.min() >= 0 and values.max() <= 255 and (values.astype("u1") == values).all())


def _side_by_side(blocks: Sequence[np.ndarray], dtype: np.dtype) -> np.ndarray:
    if len(blocks) == 1 and blocks[0].ndim == 2:  # vectors, which were stacked anew
        return np.ascontiguousarray(blocks[0], dtype)
    if any(block.ndim == 2 for block in blocks):
        columns = [block.reshape(len(block), -1) for block in blocks]
        return np.concatenate(columns, axis=1, dtype=dtype, casting="unsafe")
    matrix = np.empty((len(blocks[0]), len(blocks)), dtype)
    for left in range(0, len(blocks), TILE_COLUMNS):
        across = slice(left, left + TILE_COLUMNS)
        for top in range(0, len(matrix), TILE_ROWS):
            down = slice(top, top + TILE_ROWS)
            matrix[down, across] = np.array([block[down] for block in blocks[across]], dtype).T
    return matrix
