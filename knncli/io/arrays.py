"""Readers of arrays: .npy, .npz, IDX, safetensors and MATLAB files, and folders of .npy or IDX.

A file or folder may hold several arrays. Their names, and failing those their shapes, say which
are the features and the targets, and which of them are the test part. Nothing is ever unpickled.
"""

import gzip
import io
import math
import re
import struct
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from knncli.errors import InputError, MissingExtraError
from knncli.files import MappedFile, record_reads
from knncli.io import limits
from knncli.io.source import FormatError, Request, Source, from_array, unreadable_as
from knncli.text import listed, quoted

ONE_ARRAY = re.compile(r"(\.npy|[-.]idx(\d-\w+)?(\.gz)?)$", re.IGNORECASE)
MAPPED_FROM_BYTES = 1 << 28  # a smaller file is copied, so that rewriting it cannot crash a run

_PART = re.compile(
    r"(?P<train>train(ing)?)|(?P<test>test(ing)?|t10k)"
    r"|(?P<validation>val(id(ation)?)?(?!ue)|(?<![a-z])dev)"
)
_FEATURE_NAME = re.compile(r"xs?|data|inputs?|.*(feat(ure)?|emb(ed(ding)?)?|image|img|vector)s?")
_TARGET_NAME = re.compile(r"ys?|class(es)?|.*(label|target)s?")
# Covers t10k-images-idx3-ubyte.gz, t10k-images.idx3-ubyte and emnist-digits-test-images-idx3-ubyte.
_IDX_NAME = re.compile(
    rf"(?P<family>[^.].*[-_])?(?P<part>{_PART.pattern})[-_.](?P<role>images|labels)"
    r"[-_.]idx\d[-_.][a-z]+(\.gz)?"
)
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_DEFLATE_BEST_RATIO = 1032  # no gzip or zip stream unpacks to more than this times its size
_CHUNK_BYTES = 1 << 20


class NamedArray(NamedTuple):
    """One array of a file or folder, which is read only if it is chosen.

    Attributes:
        shape: Empty if the array is unreadable.
        file: The file, if the array has one to itself.
    """

    name: str
    shape: tuple[int, ...]
    read: Callable[[], np.ndarray]
    file: Path | None = None

    @property
    def part(self) -> str:
        return part_of_array(self.name)

    @property
    def role(self) -> str:
        """The name without its part, so that `X_train` and `x-test` have the same."""
        return re.sub("[^a-z0-9]", "", _PART.sub("", self.name.lower(), count=1))


Pair = tuple[NamedArray, NamedArray | None]  # the features, and the targets if there are any


# The parts of a data set, in any format


def part_of(name: str) -> str:
    """The part that a word of a file's or folder's name gives: train, test, validation or ""."""
    # In `kind=test`, the word is the value of a column by which Parquet files are partitioned.
    found = re.search(rf"(?<![a-z=])(?:{_PART.pattern})(?![a-z])", name.lower())
    return str(found.lastgroup) if found else ""


def part_of_array(name: str) -> str:
    """As `part_of` gives, but the names of arrays often run words together: `Xtrain`."""
    found = _PART.search(name.lower())
    return str(found.lastgroup) if found else ""


def held_out_part(parts: Collection[str], request: Request) -> str | None:
    """Choose the test part among the usable parts, and say what became of a validation part."""
    chosen = next((part for part in ("test", "validation") if part in parts), None)
    if "validation" not in parts or request.option != "--dataset":
        return chosen
    if chosen == "validation" and request.options.test is None:
        request.note(f"{request.source}: the validation part serves as the test set.")
        return chosen
    request.note(f"{request.source}: left out the validation part, since there is a test set.")
    return "test" if "test" in parts else None


# The formats


def read_one_array(request: Request) -> Source:
    array = NamedArray("", (), partial(_read_file, request.path), request.path)
    return Source(_read_pair((array, None), request))


def holds_array_files(request: Request) -> bool:
    return request.path.is_dir() and bool(_array_files(request.path))


def read_folder(request: Request) -> Source:
    arrays = [
        NamedArray(name, _shape_in(_open_file(file)), partial(_read_file, file), file)
        for name, file in _array_files(request.path).items()
    ]
    return _read_parts(arrays, request)


def _array_files(folder: Path) -> dict[str, Path]:
    with unreadable_as(str(folder)):
        files = {file.stem: file for file in sorted(folder.glob("[!.]*.npy")) if file.is_file()}
        if "x_train" in map(str.lower, files):
            return files
        return {name: copies[0] for name, copies in find_idx_files(folder).items()} or files


def find_idx_files(folder: Path) -> dict[str, list[Path]]:
    """List a folder's IDX files under names such as `x_train`, an unpacked copy before its .gz."""
    found: dict[str, list[Path]] = {}
    families = set()
    for path in sorted(folder.iterdir(), key=lambda path: (path.suffix == ".gz", path.name)):
        if (match := _IDX_NAME.fullmatch(path.name.lower())) and path.is_file():
            role = "x" if match["role"] == "images" else "y"
            found.setdefault(f"{role}_{part_of(match['part'])}", []).append(path)
            families.add(f"{match['family'] or ''}train-*")
    if len(families) > 1:
        raise InputError(
            f"{folder} holds several IDX data sets ({', '.join(sorted(families))}). "
            "Give each a folder of its own."
        )
    return found


def read_npz(request: Request) -> Source:
    with unreadable_as(str(request.path)):
        archive = zipfile.ZipFile(request.path)
    with archive:
        if {"data.npy", "format.npy", "shape.npy"} <= set(archive.namelist()):
            raise InputError(
                f"{request.source} holds a SciPy sparse matrix. Fill in its zeros with "
                "numpy.save('X.npy', scipy.sparse.load_npz(FILE).toarray()), or save it as libsvm."
            )
        arrays = [
            NamedArray(
                member.filename.removesuffix(".npy"),
                _shape_in(_open_member(archive, member)),
                partial(_read_member, archive, member),
            )
            for member in archive.infolist()
        ]
        return _read_parts(arrays, request)


def read_safetensors(request: Request) -> Source:
    try:
        from safetensors import deserialize  # its NumPy interface cannot read bfloat16
    except ImportError as error:
        raise MissingExtraError("Reading safetensors", "formats") from error

    def read(name: str) -> np.ndarray:
        kind, content = tensors[name]["dtype"], tensors[name]["data"]
        if kind == "BF16":  # the upper half of a float32
            values = (np.frombuffer(content, "<u2").astype(np.uint32) << 16).view(np.float32)
        elif kind == "BOOL":
            values = np.frombuffer(content, bool)
        elif re.fullmatch("[FIU](8|16|32|64)", kind):
            values = np.frombuffer(content, f"<{kind[0].lower()}{int(kind[1:]) // 8}")
        else:
            raise InputError(f"{_source(name, request)} holds {kind} values. Save it as float32.")
        return values.reshape(tensors[name]["shape"])

    with unreadable_as(request.source):
        limits.check_unpacked(request.source, request.path.stat().st_size)
        tensors = dict(deserialize(request.path.read_bytes()))
    arrays = [
        NamedArray(name, tuple(tensors[name]["shape"]), partial(read, name))
        for name in sorted(tensors)
    ]
    return _read_parts(arrays, request)


def is_mat(request: Request) -> bool:
    """Tell a MATLAB file from a table of text with the same ending, as `save -ascii` writes."""
    if request.path.suffix.lower() != ".mat" or not request.path.is_file():
        return False
    with unreadable_as(request.source), request.path.open("rb") as file:
        return b"\0" in file.read(128)


def read_mat(request: Request) -> Source:
    from scipy.io import whosmat

    try:
        variables = whosmat(request.path)
    except Exception as error:  # SciPy fails in a different way for each of these causes
        raise InputError(
            f"Cannot read {request.source}: it is damaged, is of MATLAB's version 7.3, or holds "
            "objects such as tables. Save plain arrays, as in save('data.mat', 'X', 'y', '-v7')."
        ) from error
    row_counts = {shape[:1] for _, shape, _ in variables}
    arrays = []
    for name, shape, kind in variables:
        # MATLAB has no arrays of one dimension, so SciPy saves n values as 1 x n. Only an input
        # is likely to be truly one row.
        is_row = len(shape) == 2 and shape[0] == 1
        if is_row and (request.option != "--input" or shape[1:] in row_counts):
            shape = shape[1:]
        arrays.append(NamedArray(name, shape, partial(_read_variable, name, shape, kind, request)))
    return _read_parts(arrays, request)


def _read_variable(name: str, shape: tuple[int, ...], kind: str, request: Request) -> np.ndarray:
    from scipy.io import loadmat
    from scipy.sparse import issparse

    source = _source(name, request)
    limits.check_unpacked(source, math.prod(shape) * np.sctypeDict.get(kind, np.double)().itemsize)
    with unreadable_as(source):
        values = loadmat(request.path, variable_names=[name])[name]
        if issparse(values):
            limits.check_sparse(source, *values.shape)
            values = values.tocsc()
            values.check_format()  # a damaged index would be followed out of the array
            values = values.toarray()
        elif kind == "cell" and all(cell.size == 1 for cell in values.flat):  # names of classes
            values = np.array([cell.item() for cell in values.flat])
        if values.dtype.kind not in "biufU":
            raise FormatError("it is not an array of real numbers or of names. Save it as one")
        return np.ascontiguousarray(values.reshape(shape), values.dtype.newbyteorder("="))


# Choosing among the arrays


def _read_parts(arrays: list[NamedArray], request: Request) -> Source:
    main = _named_pair(arrays, request) or _guessed_pair(arrays, request)
    test = _test_pair(arrays, main, request) if main[0].part in ("train", "") else None
    return Source(_read_pair(main, request), test and _read_pair(test, request))


def _named_pair(arrays: list[NamedArray], request: Request) -> Pair | None:
    """Follow --arrays. A test set or an input may have other names, or the features alone."""
    names = [name.lower().removesuffix(".npy") for name in request.options.arrays]
    if len(names) > 2:
        raise InputError("--arrays takes two names: the features, and then the targets.")
    by_name = {array.name.lower(): array for array in arrays}
    if not names or (request.training and names[0] not in by_name):
        return None
    lacking = [name for name in names if name not in by_name]
    if lacking and request.training is None:
        raise InputError(
            f"--arrays: {request.source} has no {listed(lacking)}. It has {_contents(arrays)}."
        )
    return by_name[names[0]], by_name.get(names[1]) if names[1:] else None


def _guessed_pair(arrays: list[NamedArray], request: Request) -> Pair:
    parts = {array.part for array in arrays}
    part = next((part for part in ("train", "", "test") if part in parts), "validation")
    pool = [array for array in arrays if array.part == part]
    by_role = {array.role: array for array in pool}
    if "x" in by_role and "y" in by_role:
        return by_role["x"], by_role["y"]

    features = [array for array in pool if _FEATURE_NAME.fullmatch(array.role)]
    features = features or [array for array in pool if array.shape[1:] not in ((), (1,))] or pool
    features.sort(key=lambda array: -len(array.shape))
    others = [array for array in pool if array not in features[:1]]
    count = features[0].shape[:1] if features else ()
    named = [array for array in others if _TARGET_NAME.fullmatch(array.role)]
    columns = [array for array in others if array.shape in (count, (*count, 1))]
    targets = [array for array in named if array in columns] or named
    if not targets and request.needs_target:
        targets = [array for array in columns if not re.search("ids?$|ind(ex|ices)", array.role)]
    if len(features) == 1 and (len(targets) <= 1 or request.option == "--input"):
        return features[0], targets[0] if targets else None
    example = ",".join(array.name for array in features[:1] + targets[:1])
    raise InputError(
        f"Which arrays of {request.source} are the features and the targets? It has "
        f"{_contents(arrays)}. Name them, as in --arrays {quoted(example or 'X,Y', 200)}."
    )


def _test_pair(arrays: list[NamedArray], main: Pair, request: Request) -> Pair | None:
    """Find the pair that is named as the main one is, but for its part."""
    features, targets = main
    others = [array for array in arrays if array not in main]  # `survival` holds a part's name
    pairs = {}
    for part in ("test", "validation"):
        by_role = {array.role: array for array in others if array.part == part}
        its_features = by_role.get(features.role)
        its_targets = targets and by_role.get(targets.role)
        if its_features and (its_targets or not targets or request.option == "--input"):
            pairs[part] = (its_features, its_targets)
        elif (found := its_features or its_targets) and part == "validation":
            request.note(f"Left out {_source(found.name, request)}, which is only half of a pair.")
        elif found:
            absent = targets if its_features and targets else features
            raise InputError(
                f"{request.source} has {quoted(found.name)} but no "
                f"{quoted(re.sub('(?i)train', 'test', absent.name))}. A test set needs both, so "
                "add the missing array or remove the other."
            )
    chosen = held_out_part(pairs, request)
    return pairs[chosen] if chosen else None


def _read_pair(pair: Pair, request: Request) -> Any:
    features, targets = pair
    record_reads(array.file for array in pair if array and array.file)
    # The file is noted first, so that a change while it is being opened counts too.
    with unreadable_as(request.source):
        mapped = (MappedFile.at(features.file),) if features.file else ()
    values = features.read()
    return from_array(
        values,
        _source(features.name, request),
        targets.read() if targets else None,
        _source(targets.name, request) if targets else "",
        mapped=mapped if isinstance(values, np.memmap) else (),
    )


def _source(name: str, request: Request) -> str:
    return f"{quoted(name)} of {request.source}" if name else request.source


def _contents(arrays: list[NamedArray]) -> str:
    return ", ".join(f"{quoted(array.name)} {array.shape}" for array in arrays[:12]) or "none"


# One .npy or IDX array. NumPy parses the .npy header, but `np.load` is not used: it sets aside
# as much memory as a header claims, and drops whatever follows the first array in silence.


class _Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def check_length(self, held: int) -> None:
        if held < self.nbytes:
            raise self._mismatch(f"ends after {held:,} bytes of them")
        if held > self.nbytes:
            raise self._mismatch("goes on past them")

    def check_expansion(self, packed_size: int, source: str) -> None:
        if self.nbytes > packed_size * _DEFLATE_BEST_RATIO:
            raise self._mismatch("is too small to hold them")
        limits.check_unpacked(source, self.nbytes)

    def array_of(self, content: np.ndarray) -> np.ndarray:
        array = content.view(self.dtype).reshape(
            self.shape, order="F" if self.fortran_order else "C"
        )
        return array.astype(self.dtype.newbyteorder("="), copy=False)

    def _mismatch(self, finding: str) -> FormatError:
        return FormatError(
            f"its header claims {self.dtype.name} values of shape {self.shape}, "
            f"but the file {finding}. Download or save it again"
        )


def _read_file(path: Path) -> np.ndarray:
    """Read a .npy or IDX file, or map it into memory if it is large and not gzipped."""
    with _open_file(path) as stream:
        header, size = _read_header(stream), path.stat().st_size
        if is_gzipped := isinstance(stream, gzip.GzipFile):
            header.check_expansion(size, str(path))
        else:
            header.check_length(size - stream.tell())
        if is_gzipped or size < MAPPED_FROM_BYTES:
            array = _read_values(stream, header)
        else:
            array = header.array_of(np.memmap(stream, np.uint8, "r", offset=stream.tell()))
    # Two variations on IDX show only in a file's name.
    if re.match(r"(?i)emnist-.*idx3", path.name) and array.ndim == 3:
        return np.ascontiguousarray(array.transpose(0, 2, 1))  # it stores each image by columns
    if re.search(r"(?i)labels[-_.]idx2", path.name) and array.shape[1:] == (8,):
        return array[:, 0]  # QMNIST follows each digit with facts about its writer
    return array


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    path = Path(str(archive.filename))
    with _open_member(archive, member) as stream:
        header = _read_header(stream)
        header.check_length(member.file_size - stream.tell())
        header.check_expansion(min(member.compress_size, path.stat().st_size), str(path))
        return _read_values(stream, header)


@contextmanager
def _open_file(path: Path) -> Iterator[Any]:
    with unreadable_as(str(path)), path.open("rb") as file:
        # The ending cannot tell, since browsers unpack files and keep their names.
        yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file


@contextmanager
def _open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[Any]:
    with unreadable_as(f"{member.filename.removesuffix('.npy')!r} in {archive.filename}"):
        # Other methods have no bound on how far they expand.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FormatError("its compression is not NumPy's. Save it with numpy.savez")
        with archive.open(member) as stream:
            yield stream


def _shape_in(opening: AbstractContextManager[io.BufferedReader]) -> tuple[int, ...]:
    try:
        with opening as stream:
            return _read_header(stream).shape
    except InputError:  # an array that cannot be read matters only if it is chosen
        return ()


def shape_of_npy(content: bytes) -> tuple[int, ...]:
    """Give the shape of an array of any type, or nothing if these bytes are no .npy array."""
    try:
        return _parse_npy_header(io.BytesIO(content)).shape
    except FormatError:
        return ()


def _read_header(stream: io.BufferedReader) -> _Header:
    """Leave the stream at the first value."""
    start = io.BytesIO(stream.read(1 << 14))  # NumPy would read as much as the header asks for
    is_npy = start.getvalue().startswith(np.lib.format.MAGIC_PREFIX)
    header = _parse_npy_header(start) if is_npy else _parse_idx_header(start)
    stream.seek(start.tell())
    if header.dtype.hasobject:
        raise FormatError(
            "it holds pickled Python objects, which could run code and are never loaded. "
            "Save it again after .astype(float) or .astype(str)"
        )
    if header.dtype.kind not in "biufUS":
        raise FormatError(f"it holds {header.dtype}. Save it as plain numbers or text")
    if min(header.shape, default=0) < 1 or header.dtype.itemsize < 1:
        raise FormatError(f"it holds no rows of data: its shape is {header.shape}")
    return header


def _parse_npy_header(start: io.BytesIO) -> _Header:
    try:
        if np.lib.format.read_magic(start) == (1, 0):
            return _Header(*np.lib.format.read_array_header_1_0(start))
        return _Header(*np.lib.format.read_array_header_2_0(start))
    except Exception as error:  # NumPy parses it as Python, which can fail in many ways
        raise FormatError("its header is damaged. Save it again with NumPy") from error


def _parse_idx_header(start: io.BytesIO) -> _Header:
    """IDX starts with two zeros, a type, a count of dimensions, and then the length of each."""
    magic = start.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_TYPES:
        raise FormatError(f"it is neither IDX nor .npy: it starts with {magic!r}")
    lengths = start.read(4 * magic[3])
    if len(lengths) < 4 * magic[3]:
        raise FormatError("it ends inside its header")
    return _Header(struct.unpack(f">{magic[3]}I", lengths), False, np.dtype(_IDX_TYPES[magic[2]]))


def _read_values(stream: io.BufferedReader, header: _Header) -> np.ndarray:
    try:
        content = np.empty(header.nbytes, np.uint8)
    except MemoryError:
        raise FormatError("it does not fit in memory. Unpack it into a folder") from None
    filled = 0
    while count := stream.readinto(content[filled : filled + _CHUNK_BYTES].data):
        filled += count
    header.check_length(filled + len(stream.read(1)))  # reaching the end checks the CRC too
    return header.array_of(content)
