"""Each column of the training table gets a role: the target, a feature, or neither."""

from dataclasses import dataclass

from knncli.columns import amounts, dates, evidence, identifiers
from knncli.columns.column import RECORDS
from knncli.columns.table import Table
from knncli.console import Note
from knncli.errors import InputError
from knncli.io.options import LoadOptions
from knncli.text import listed, quoted

COUNTER = "what looks like a row counter"
EMPTY = "no values"


@dataclass(frozen=True)
class Named:
    """These are the columns that the options name.

    Attributes:
        tags: The columns of `--group`, `--time` and `--id`, by option. They are never features.
    """

    features: list[int]
    ignore: set[int]
    categorical: set[int]
    tags: dict[str, int]

    @classmethod
    def by(cls, spec: LoadOptions, table: Table) -> "Named":
        tags = {"--group": spec.group, "--time": spec.time, "--id": spec.id}
        return cls(
            list(dict.fromkeys(table.find(name, "--features") for name in spec.features)),
            {table.find(name, "--ignore") for name in spec.ignore},
            {table.find(name, "--categorical") for name in spec.categorical},
            {option: table.find(name, option) for option, name in tags.items() if name is not None},
        )

    @property
    def taken(self) -> set[int]:
        """These columns have a role already, so none of them is guessed to be the target."""
        return {*self.features, *self.ignore, *self.tags.values()}

    def check_apart(self, table: Table, target: int | None) -> None:
        for option, index in self.tags.items():
            if index == target:
                raise InputError(
                    f"{quoted(table.names[index])} cannot be both the target and {option}."
                )
        roles = {index: f"the {option} column" for option, index in self.tags.items()}
        for index in self.features:
            if role := "the target" if index == target else roles.get(index):
                raise InputError(
                    f"{quoted(table.names[index])} is {role}. Take it out of --features."
                )


def choose_features(
    table: Table, target: int | None, named: Named, is_regression: bool, note: Note
) -> tuple[list[int], list[int]]:
    """Give the columns that are measured as numbers, and those that are categories."""
    others = {target, *named.tags.values(), *named.ignore}
    chosen = [index for index in named.features or range(table.width) if index not in others]
    left_out: dict[str, list[int]] = {}
    if table.layout.row_shape is None:  # an array's columns are all meant
        for index in chosen:
            is_asked_for = bool(named.features) or index in named.categorical
            if table.columns[index].is_empty:
                left_out.setdefault(EMPTY, []).append(index)
            elif not is_asked_for and (why := _why_left_out(table, index, target, is_regression)):
                left_out.setdefault(why, []).append(index)
    if COUNTER in left_out and sum(map(len, left_out.values())) == len(chosen):
        chosen = [left_out[COUNTER].pop()]  # it is all that there is to go by
    else:
        unwanted = {index for indices in left_out.values() for index in indices}
        chosen = [index for index in chosen if index not in unwanted]

    reports = [
        f"Left out {listed(table.names[index] for index in indices)}, which "
        f"{'holds' if len(indices) == 1 else 'hold'} {reason}."
        f"{'' if reason in (EMPTY, RECORDS) else ' Use --features to choose the columns yourself.'}"
        for reason, indices in left_out.items()
        if indices
    ]
    if not chosen:
        advice = " ".join(reports) or "Check --target, --features, --ignore and --sep."
        raise InputError(f"{table.source} has no usable feature column. {advice}")
    for report in reports:
        note(report)
    numeric: list[int] = []
    categorical: list[int] = []
    for index in chosen:
        (categorical if _is_categories(table, index, named, note) else numeric).append(index)
    return numeric, categorical


def _why_left_out(table: Table, index: int, target: int | None, is_regression: bool) -> str:
    column = table.columns[index]
    if column.aside:
        return column.aside
    if column.fault or column.vectors is not None:
        return ""
    if dates.is_dates(column):
        return "dates"
    if identifiers.is_named_id(table, index):
        return "IDs or row numbers"
    may_count = not is_regression or identifiers.numbers_the_rows(table, index)
    if may_count and not column.is_coded and identifiers.is_counter(column):
        return COUNTER
    if not is_regression and table.target and evidence.restates(column, table.target):
        return "the same information as the target"
    if identifiers.is_codes(table, index, target) and table.width > 2:
        return "long whole numbers that look like IDs"
    if column.is_free_text:
        amounts.check_text(column, lambda _: None)
        return "text that differs on most rows"
    return ""


def _is_categories(table: Table, index: int, named: Named, note: Note) -> bool:
    column = table.columns[index]
    if column.fault:
        raise InputError(
            f"{column.fault}. Correct it, or leave the column out with --ignore "
            f"{table.as_argument(index)}."
        )
    if column.vectors is not None:
        if index in named.categorical:
            raise InputError(f"{quoted(column.name)} holds vectors. Take it out of --categorical.")
        return False
    if index in named.categorical or column.is_coded:
        return True
    if column.parsed is not None or column.is_numeric or dates.is_dates(column):
        return False
    amounts.check_text(column, note)
    return True
