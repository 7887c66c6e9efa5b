"""The target: which column it is, whether it holds classes or numbers, and how it is read."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from knncli.columns import dates, identifiers, kinds, spellings
from knncli.columns.column import MANY_CLASSES, Column, Columns, Texts
from knncli.columns.kinds import Category, Context, Number
from knncli.console import Console, Note
from knncli.errors import InputError
from knncli.io import cells
from knncli.text import counted, listed, quoted

ROWS_PER_CLASS = 10
MOST_CANDIDATES = 8
_IF_CLASSES = "If the target holds classes, pass --task classify."
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
_TELLING_NAME = re.compile(
    r"\b(labels?|target|outcome|diagnosis|species|survived|churn(ed)?|exited|attrition|fraud)\b"
    r"|^default\b|^(class|result|response|verdict|quality|mpg)$"
    r"|^((sale|selling|house|median) ?)*(price|house value)$"
)
_UCR_NAME = re.compile(r"_(TRAIN|TEST)\.(tsv|txt)\b")
_CIRCUMSTANCE = re.compile(
    r"year|month|(week)?day|hour|lat(itude)?|lon(g|gitude)?|split|k?fold|train"
)

# Which column


def conventional_target(columns: Columns, taken: Collection[int] = ()) -> int | None:
    """The column that the format declares, or else one named label, target or class."""
    declared = columns.table.declared
    for index in (declared.target, *map(columns.named, cells.TARGET_NAMES)):
        if index is not None and index not in taken and index not in declared.not_features:
            return index
    return None


def leads_series(columns: Columns) -> bool:
    """Whether each row may be a class and then a series, with no header, as in the UCR archive."""
    if columns.table.header or columns.table.is_array or not _holds_classes(columns[0]):
        return False
    last = columns[len(columns) - 1]
    return last.is_empty or bool(_why_unfit(last)) or not _holds_classes(last)


def is_from_ucr_archive(columns: Columns) -> bool:
    return bool(_UCR_NAME.search(columns.table.source)) and leads_series(columns)


def is_set_aside(column: Column) -> bool:
    """IDs, dates, lists and free text are never guessed to be the target."""
    if column.index in column.table.declared.not_features or column.has_type("O"):
        return True
    if column.is_free_text and len(column.texts.values) > MANY_CLASSES:
        return True
    is_unnamed = re.fullmatch(r"(column_|Unnamed: )\d+", column.name) and column.table.header
    checks = (identifiers.is_named_id, identifiers.may_be_codes, dates.is_dates)
    return bool(is_unnamed and column.is_empty) or any(check(column) for check in checks)


def choose_target(
    columns: Columns, taken: Collection[int], new_rows: Columns | None, console: Console
) -> int:
    """Find the target where no option gives it, or ask. Columns that are `taken` have other roles.

    `new_rows` is the input, if there is one. The column that it lacks may be the target.
    """
    index = conventional_target(columns, taken)
    # Short of the last column, `class` may be a ticket's.
    may_be_feature = index == columns.named("class") != len(columns) - 1
    if index is not None and (not may_be_feature or index == columns.table.declared.target):
        return index
    free = _free_columns(columns, taken)
    telling = [column for column in free if _has_telling_name(column)]
    if index is not None and not any(_holds_classes(c) for c in telling if c.index != index):
        return index
    telling = [column for column in telling if column.index != index]
    indexes = (columns[at] for at in columns.table.declared.not_features if at not in taken)
    rivals = [*telling, *filter(_holds_classes, indexes)]

    first, last = free[0], free[-1]
    if len(telling) == 1 and (telling == [last] or (telling == [first] and _holds_classes(first))):
        guess, doubt = telling[0], _why_unfit(telling[0])
        reason = "its name suggests it"
    else:
        guess, reason = last, "it is the last column that could be one"
        doubt = (
            "another column is a likely target"
            if rivals
            else _doubt(free, columns[len(columns) - 1])
        )
    candidates = _candidates(free, rivals)
    if (lacked := _lacked(free, new_rows)) is not None:
        # An input may also lack a feature by mistake.
        if _signs(lacked) >= _signs(guess):
            guess, reason, doubt = lacked, "it is the one column that the input lacks", ""
        elif guess not in telling:
            doubt = f"the input has it, and lacks {quoted(lacked.name)}"
            candidates.insert(1, lacked)
    if doubt:
        question = f"It may not be {quoted(guess.name)}, because {doubt}."
        return _ask_target(columns, question, list(dict.fromkeys(candidates)), console)
    # Tables of numbers often put the response first, and nothing in their values shows it.
    is_by_place = guess.is_numeric and guess not in (*telling, lacked) and columns.table.header
    if is_by_place or guess.index != max(set(range(len(columns))) - set(taken)):
        console.note(
            f"Took {quoted(guess.name)} as the target, because {reason}. Use --target to choose "
            "another."
        )
    return guess.index


def _free_columns(columns: Columns, taken: Collection[int]) -> list[Column]:
    source = columns.table.source
    if len(columns) == 1:
        raise InputError(
            f"{source} has one column, {quoted(columns.names[0])}, but needs a target and a "
            "feature. If it has more, name their separator with --sep."
        )
    free = [c for c in columns if c.index not in taken and not is_set_aside(c)]
    if len(free) > 1 and identifiers.is_counter(free[0]):
        free.pop(0)
    if len(free) > 1 and identifiers.is_counter(free[-1]) and _holds_classes(free[-2]):
        free.pop()
    if not free:
        raise InputError(
            f"No column of {source} looks like a target. Name one with --target, and leave it "
            "out of --features and --ignore."
        )
    return free


def _has_telling_name(column: Column) -> bool:
    """One name before a numbered series, as in `digit,pixel1,pixel2,...`, tells too."""
    table = column.table
    if table.header is None or column.name[-1].isdigit():
        return False
    later = table.names[column.index + 1 :] if column.index < 3 else ()
    heads_series = len(later) >= 4 and len({name.rstrip("0123456789") for name in later}) == 1
    return heads_series or bool(_TELLING_NAME.search(_words(column.name)))


def _words(name: str) -> str:
    return _WORD_BREAK.sub(" ", name).strip().lower()


def _holds_classes(column: Column) -> bool:
    if column.has_fractions or column.has_type("OM"):
        return False
    count = len(column.value_counts[0])
    is_few = count <= MANY_CLASSES or not (column.is_numeric and column.table.header)
    return is_few and 2 <= count <= len(column) / 2


def _signs(column: Column) -> tuple[bool, bool]:
    return _has_telling_name(column), _holds_classes(column)


def _why_unfit(column: Column) -> str:
    if column.is_numeric:
        is_missing = np.isnan(column.numbers)
        count = len(column.value_counts[0]) + int(column.is_word.any())
    else:  # among words, `NA` may be a label, and even the commonest
        is_missing, count = column.texts.where({"", "?"}.__contains__), len(column.labels().values)
    if 2 * np.count_nonzero(is_missing) > len(column):
        return "it is mostly missing"
    if count == 1:
        return f"it holds one value only, {quoted(column.first(~is_missing)[1])}"
    if _CIRCUMSTANCE.fullmatch(_words(column.name)):
        return "it is named like a time, a place or a split"
    return ""


def _doubt(free: list[Column], very_last: Column) -> str:
    """What speaks against the last of these columns as the target, if anything does."""
    *others, last = free
    if (unfit := _why_unfit(last)) or not others:
        return unfit
    values, first = last.value_counts[0], others[0]
    if very_last.is_free_text and very_last is not last and not dates.is_dates(very_last):
        return "text follows it"
    if len(others) > 1 and identifiers.is_counter(last):
        return "it counts the rows"
    if _holds_classes(first) and (
        len(first.value_counts[0]) < len(values) or _is_sorted(first) or _is_lopsided(last)
    ):
        return f"the first, {quoted(first.name)}, may hold classes"
    if not _holds_classes(last):
        return ""
    for other in reversed(others):
        if _may_hold_only(other, values) and np.array_equal(other.value_counts[0], values):
            return f"it holds the same values as {quoted(other.name)}"
    if not last.is_numeric and len(values) > 2 and sum(not c.is_numeric for c in others) > 1:
        for other in filter(_holds_classes, reversed(others)):
            if len(other.value_counts[0]) == 2:
                return (
                    f"it is one of several columns of text, and {quoted(other.name)} has 2 values"
                )
    return ""


def _is_sorted(column: Column) -> bool:
    codes = column.texts.codes
    return (
        int(np.count_nonzero(codes[1:] != codes[:-1])) < len(column.texts.values) <= len(codes) / 10
    )


def _is_lopsided(column: Column) -> bool:
    """With no name to go by, numbers that are nearly all the same may be a corner pixel."""
    is_nameless = column.is_numeric and column.table.header is None
    return is_nameless and column.value_counts[1].max() > 0.9 * len(column)


def _may_hold_only(column: Column, values: np.ndarray) -> bool:
    """Rule out most columns by their first rows, which matters in a wide table."""
    if column.parsed is None:
        return True
    return {cell for cell in column.parsed[:500].tolist() if cell == cell} <= set(values.tolist())


def _lacked(free: list[Column], new_rows: Columns | None) -> Column | None:
    if new_rows is None or not (new_rows.table.header and free[0].table.header):
        return None
    lacked = [c for c in free if new_rows.named(c.name) is None and not _why_unfit(c)]
    return lacked[0] if len(lacked) == 1 else None


def _candidates(free: list[Column], rivals: list[Column]) -> list[Column]:
    """The columns that are worth offering, the likeliest first."""
    first, last = free[0], free[-1]
    near_ends = free if len(free) <= 50 else [*free[:3], *free[-4:]]
    classes = sorted(filter(_holds_classes, near_ends), key=lambda c: len(c.value_counts[0]))
    # Tables often end in a count to predict, and begin with a description such as the sex.
    is_description = not first.is_numeric and len(first.value_counts[0]) <= 3 and _is_count(last)
    is_first_likelier = first in classes and not is_description
    ends = [first, last] if is_first_likelier else [last]
    ranked = [*sorted(rivals, key=_signs, reverse=True), *ends, *classes, first, *free[-2:]]
    return sorted((c for c in ranked if not _why_unfit(c)), key=identifiers.is_counter)


def _ask_target(columns: Columns, doubt: str, candidates: list[Column], console: Console) -> int:
    question = f"Which column of {columns.table.source} is the target? {doubt}"
    if not (candidates := candidates[:MOST_CANDIDATES]):
        raise InputError(f"{question} No other column looks like a target. Name one with --target.")
    if console.ask is not None:
        answers = [f"{quoted(column.name)}: {_contents(column)}" for column in candidates]
        chosen = candidates[console.ask(question, answers)].index
        console.note(f"To skip this question, pass --target {columns.as_argument(chosen)}.")
        return chosen
    advice = [
        f"--target {columns.as_argument(column.index)}"
        f"{' --task regress' if likely_task(column) is None else ''} ({_contents(column)})"
        for column in candidates
    ]
    raise TargetInDoubtError(
        f"{question} Add one of these options, of which the first is the likeliest: "
        f"{'; '.join(advice)}.",
        candidates[0].name,
    )


class TargetInDoubtError(InputError):
    """Nobody can be asked which column is the target. `likeliest` is the name of one."""

    def __init__(self, message: str, likeliest: str = "") -> None:
        super().__init__(message)
        self.likeliest = likeliest


def _contents(column: Column) -> str:
    values = column.value_counts[0]
    if not column.is_numeric:
        labels = sorted(filter(None, column.labels().values))
        return f"{counted(len(labels), 'label')}: {listed(labels, 3)}"
    kind = "number" if column.has_fractions else "whole number"
    held = f"{counted(len(values), kind)} from {values[0]:zg} to {values[-1]:zg}"
    if _is_count(column) and likely_task(column) == "classify":
        return f"{held}, which may be counts to predict with --task regress"
    return held


# Which task


def likely_task(target: Column) -> str | None:
    """Tell classes from numbers. Many whole numbers may be either, and then the answer is None."""
    if target.is_declared_categorical or not target.is_numeric:
        return "classify"
    if target.has_fractions:
        return "regress"
    distinct, counts = target.value_counts
    rows_each = len(target) / max(1, len(distinct))
    # Class codes run without a gap, or at least start at 0 or 1 and fill most of their range.
    span, starts_low = float(distinct[-1]) - float(distinct[0]) + 1, distinct[0] in (0, 1)
    are_codes = starts_low and span == len(distinct)  # however rare, as in a one-shot set
    is_few = len(distinct) <= (MANY_CLASSES if are_codes or rows_each >= 2 else 10)
    if is_few or (rows_each >= ROWS_PER_CLASS and (are_codes or np.mean(counts == 1) < 0.05)):
        # Marks and ages are rare at both ends of their range. Codes have no such order.
        is_bell = _is_count(target) and 3 * max(*counts[:2], *counts[-2:]) < counts.max()
        return (
            None if is_bell and cells.folded(target.name) not in ("label", "class") else "classify"
        )
    may_be_codes = span == len(distinct) or (starts_low and span <= 2 * len(distinct))
    return None if may_be_codes else "regress"


def _is_count(column: Column) -> bool:
    """Counts take many whole values with a thin tail, while class codes are few or even."""
    if not column.is_numeric or column.has_fractions or column.is_declared_categorical:
        return False
    counts = column.value_counts[1]
    return len(counts) > 10 and 4 * counts.min() <= counts.max()


def choose_task(target: Column, console: Console) -> str:
    if not target.is_numeric:
        spellings.check_no_units(target, _IF_CLASSES)
        return "classify"
    if target.has_fractions:
        return "regress"
    task, count = likely_task(target), len(target.value_counts[0])
    taken = f"Took the {count:,} whole numbers in {quoted(target.name)} as"
    if task == "regress":
        console.note(f"{taken} quantities, so this is regression. {_IF_CLASSES}")
    elif task and (count > MANY_CLASSES or _is_count(target)):
        console.note(f"{taken} classes. If they are counts or quantities, pass --task regress.")
    if task:
        return task
    question = (
        f"The target {quoted(target.name)} in {target.table.source} holds {count:,} different "
        f"whole numbers in {len(target):,} rows. Are they quantities or classes?"
    )
    if console.ask is None:
        raise InputError(
            f"{question} Pass --task regress or --task classify, or name another column with "
            "--target."
        )
    answer = console.ask(question, ["quantities: --task regress", "classes: --task classify"])
    return ("regress", "classify")[answer]


# How it is read


class Labels(Category):
    """Class labels. Unlike a category, `NA` may be one."""

    def texts(self, column: Column) -> Texts:
        return column.typed.labels(self.as_numbers).map(self.spelt)


@dataclass(frozen=True)
class Target:
    """How to read the targets of any rows.

    Attributes:
        column: Its place in the training table, or None if the targets came apart.
        missing: The spellings, in lower case, that mean that a row has no target.
        keeps_missing: Whether such rows stay, because the job does not predict the target.
        class_names: What a built-in data set calls the labels 0, 1, 2 and so on.
        kind: `Labels`, or `Number` for regression.
    """

    name: str
    column: int | None
    missing: list[str]
    keeps_missing: bool = False
    class_names: list[str] = field(default_factory=list)
    kind: Labels | Number = field(default_factory=Number)

    def of(self, columns: Columns) -> Column:
        """Its column among those of the training table."""
        column = columns.target(self.column)
        assert column is not None
        return column

    def fitted(self, column: Column, task: str, context: Context) -> "Target":
        if task == "regress":
            column.checked_numbers(_IF_CLASSES)
        kind = Number if task == "regress" else Labels
        return replace(self, kind=kind.fit(column, context))  # type: ignore[arg-type]

    def labelled_rows(self, column: Column, is_array: bool, note: Note) -> np.ndarray | None:
        """Mark the rows that have a target, or give None if all of them are to stay."""
        if self.keeps_missing:
            return None
        if column.parsed is None:
            is_missing = column.texts.where(lambda cell: cell.casefold() in self.missing)
        elif is_array and (faults := ~np.isfinite(column.parsed)).any():
            place, cell = column.first(faults)
            raise InputError(f"{place}: the target is {cell or 'nan'}. Correct or remove that row.")
        else:
            is_missing = np.isnan(column.parsed)
        if not is_missing.any():
            return None
        source, name = column.table.source, quoted(column.name)
        if is_missing.all():
            raise InputError(
                f"{source}: no row has a value for the target, {name}. Fill it in, or name "
                "another column with --target."
            )
        count = counted(is_missing.sum(), "row")
        note(f"{source}: left out {count} with no value for the target, {name}.")
        return ~is_missing

    def numbers(self, column: Column) -> np.ndarray:
        """A regression's (rows,) targets, in a copy: the column may be the caller's own array."""
        column.checked_numbers(_IF_CLASSES)
        return np.array(self.kind.encode(column), np.float64)

    def labels(self, column: Column, note: Note) -> Texts:
        """Each row's class, as the training rows spell it."""
        assert isinstance(self.kind, Labels)
        names = {str(code): name for code, name in enumerate(self.class_names)}
        return self.kind.matched(column, note).texts(column).map(lambda x: names.get(x, x))

    def in_order(self, labels: Iterable[str]) -> tuple[str, ...]:
        """Put a built-in set's names first, and order the rest as numbers if they all are."""
        present = set(labels)
        values = {label: cells.number(label) for label in present.difference(self.class_names)}
        are_numbers = None not in values.values()
        rest = sorted(values, key=lambda label: (values[label] if are_numbers else 0, label))
        return (*(name for name in self.class_names if name in present), *rest)

    def note_lost_classes(self, whole: Texts, kept: Texts, option: str, note: Note) -> None:
        labels = {label for label in whole.values if label.casefold() not in self.missing}
        if lost := self.in_order(labels.difference(kept.values)):
            note(f"{option} leaves out every row of these classes: {listed(lost)}.")

    def check_training_labels(self, labels: Texts, source: str, note: Note) -> None:
        if self.keeps_missing:
            return
        if len(labels.values) == 1:
            raise InputError(
                f"{source}: the training rows hold one class only, {listed(labels.values)}, in "
                f"{quoted(self.name)}. Add rows of another class, or check --target and "
                "--train-rows."
            )
        marks = cells.MISSING if any(map(cells.is_word, labels.values)) else cells.NO_NUMBER
        if doubtful := [label for label in sorted(labels.values) if label.casefold() in marks]:
            note(
                f"Took {listed(doubtful)} as a class. If it means that the target is missing, "
                "leave those cells blank."
            )
        sizes = labels.counts()
        if 0 < np.count_nonzero(sizes == 1) <= np.count_nonzero(sizes >= ROWS_PER_CLASS):
            strays = [label for label, size in zip(labels.values, sizes, strict=True) if size == 1]
            note(
                "These classes have only one training row, so they may be typing mistakes: "
                f"{listed(strays)}."
            )

    def check_test_labels(self, labels: Texts, trained: Texts, source: str, note: Note) -> None:
        unseen = self.in_order(set(labels.values).difference(trained.values))
        if self.keeps_missing or not unseen:
            return
        if len(unseen) == len(labels.values):
            raise InputError(
                f"{source}: no test label occurs in training, so no prediction could be right. It "
                f"has {listed(unseen)}, and the training rows have "
                f"{listed(self.in_order(trained.values))}. Spell them alike, or check --target."
            )
        count = counted(labels.where(set(unseen).__contains__).sum(), "row")
        note(
            f"These test labels, on {count}, never occur in training and so cannot be predicted: "
            f"{listed(unseen)}."
        )

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"kind": self.kind.to_json()}

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> "Target":
        kind: Any = kinds.from_json(state["kind"], (Labels, Number))
        return replace(cls(**state), kind=kind)


def missing_spellings(target: Column, features: Iterable[Column], task: str | None) -> list[str]:
    """The spellings, in lower case, that mean "no target". Elsewhere `NA` is a label."""
    if target.has_type("O"):
        raise InputError(
            f"{target.table.source}: the target, {quoted(target.name)}, holds lists. It needs one "
            "value for each row. Name another column with --target."
        )
    if task == "regress" or target.has_fractions:
        return sorted(cells.NO_NUMBER)
    if target.index in target.table.declared.literal:
        return ["", "?"]
    labels = [] if target.parsed is not None else target.texts.values
    words = [label for label in labels if not target.is_missing(label)]
    if not labels or (words and all(map(cells.is_number, words))):
        return sorted(cells.MISSING)
    marks = {label.casefold() for label in labels if label and target.is_missing(label)}
    if "NA" in labels and all(len(word) == 2 and word.isupper() for word in words):
        marks.discard("na")  # it is one more code, as beside EU and AS
    if not marks:
        return [""]
    used: set[str] = set()
    count = 0
    for feature in features:
        if feature is not target and isinstance(feature.values, Texts):
            meant = cells.MISSING if feature.is_numeric else {"?"}
            used |= meant & {cell.casefold() for cell in feature.values.values}
            count += int(feature.values.where(feature.is_missing).sum())
        elif feature is not target and feature.has_type("f"):
            used |= feature.table.declared.missing_marks
            count += int(np.isnan(feature.numbers).sum())
    # A word is missing if the features use it so. A stray one says nothing of a large class.
    if target.texts.where(lambda label: label.casefold() in marks & used).sum() > 10 * count:
        used &= {"?"}
    return ["", *sorted(used - {"na"} if "NA" in labels and "na" not in marks else used)]
