"""A schema records how the training data was read, so that later rows are read in the same way."""

from dataclasses import dataclass, field

from knncli.columns.amounts import Percents
from knncli.columns.table import Layout
from knncli.columns.vocabulary import Vocabulary


@dataclass(frozen=True)
class TargetSchema:
    """This says how to read the targets.

    Attributes:
        column: Its place in the training table, or None if the targets came apart.
        gap_marks: The spellings, in lower case, that mean that a row has no target.
        vocabulary: The training labels, or None for regression.
        class_names: What the registry calls the labels 0, 1, 2 and so on.
        keeps_gaps: Whether rows with no target stay, because the job does not predict it.
    """

    column: int | None
    gap_marks: frozenset[str]
    class_names: tuple[str, ...] = ()
    vocabulary: Vocabulary | None = None
    percents: Percents | None = None
    keeps_gaps: bool = False


@dataclass(frozen=True)
class Schema:
    """Columns go by their place in the training source, from 0.

    Attributes:
        names: The name of every column, whatever its role.
        numeric: The columns that are measured, in the order of the features.
        categories: The columns that follow them as codes, each with its vocabulary.
        vectors: The width of each numeric column that holds a vector on each row.
        dates: The columns that hold dates, each with whether the day comes before the month.
        percents: The numeric columns that are written with a % sign.
        tags: The columns of `--group`, `--time` and `--id`, by option.
    """

    source: str
    layout: Layout
    names: tuple[str, ...]
    numeric: tuple[int, ...]
    categories: dict[int, Vocabulary] = field(default_factory=dict)
    vectors: dict[int, int] = field(default_factory=dict)
    dates: dict[int, bool | None] = field(default_factory=dict)
    percents: dict[int, Percents] = field(default_factory=dict)
    tags: dict[str, int] = field(default_factory=dict)
    target: TargetSchema | None = None

    @property
    def features(self) -> tuple[int, ...]:
        return (*self.numeric, *self.categories)

    @property
    def feature_names(self) -> tuple[str, ...]:
        names: list[str] = []
        for index in self.features:
            name, width = self.names[index], self.vectors.get(index)
            names += [name] if width is None else [f"{name}_{at + 1}" for at in range(width)]
        return tuple(names)
