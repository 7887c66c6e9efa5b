"""A libsvm file has a target and then `index:value` pairs on each line. It is made dense."""

import io
import re
from dataclasses import replace

import numpy as np

from knncli.columns.arrays import Arrays, target_column
from knncli.columns.column import Rows
from knncli.errors import InputError, MissingExtraError
from knncli.io import limits
from knncli.io.source import Request, Source
from knncli.text import counted, quoted

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_START = re.compile(rf"[-+\d.,eE]+\s+(?:qid:\d+\s+)?(?P<index>0|[1-9]\d*):{_NUMBER}(?:\s|$)")
_LINE = re.compile(rf"{_NUMBER}(?:\s+qid:\d+)?((?:\s+\d{{1,9}}:{_NUMBER})*)")


def is_libsvm(request: Request) -> bool:
    """Times such as `1 12:30` look like pairs, but they come one to a line."""
    lines = [line for line in map(_content, request.text.first_lines[:20]) if line]
    starts = [match for match in map(_START.match, lines) if match]
    if request.spec.sep is not None or not starts:
        return False
    if request.ending in (".svm", ".libsvm", ".svmlight"):
        return True
    has_several = any(line.count(":") > 1 for line in lines)
    has_first_feature = any(match["index"] == "1" for match in starts)
    return (has_several or has_first_feature) and 2 * len(starts) > len(lines)


def read_libsvm(request: Request) -> Source:
    try:
        from sklearn.datasets import load_svmlight_file
    except ImportError as error:
        raise MissingExtraError("Reading libsvm files", "sklearn") from error
    lines = {n: text for n, line in enumerate(request.text.lines(), 1) if (text := _content(line))}
    try:
        content = io.BytesIO("\n".join(lines.values()).encode())
        sparse, targets = load_svmlight_file(content, zero_based=True)
    except (ValueError, OverflowError) as error:
        number = next((number for number, line in lines.items() if not _is_sound(line)), 1)
        raise InputError(
            f"{request.source}, line {number} is not one target and then index:value pairs with "
            f"rising indices, as libsvm needs: {quoted(lines.get(number, ''))}. Correct that "
            "line."
        ) from error

    # Files count features from 0 or from 1, and a test set may not reach the last.
    indices = range(0 if (sparse.indices == 0).any() else 1, sparse.shape[1])
    if request.training and request.training.row_shape:
        width = int(np.prod(request.training.row_shape))
        indices = request.training.sparse_indices or range(indices.start, indices.start + width)
        is_unseen = (sparse.indices < indices.start) | (sparse.indices >= indices.stop)
        if unseen := len(np.unique(sparse.indices[is_unseen])):
            request.note(
                f"{request.source}: left out {counted(unseen, 'feature')} that the training data "
                "does not have."
            )
    limits.check_sparse(request.source, len(targets), len(indices))
    sparse.resize(len(targets), indices.stop)

    rows = Rows.all_of(request.source, len(targets), list(lines))
    target = replace(target_column(targets, request.source), rows=rows)
    arrays = Arrays.of(sparse[:, indices.start :].toarray(), request.source, target)
    return Source(replace(arrays, rows=rows, layout=replace(arrays.layout, sparse_indices=indices)))


def _content(line: str) -> str:
    return line.partition("#")[0].strip()


def _is_sound(line: str) -> bool:
    match = _LINE.fullmatch(line)
    indices = [int(pair.partition(":")[0]) for pair in match[1].split()] if match else []
    return match is not None and indices == sorted(set(indices))
