"""Arrays come from .npy, .npz, IDX and safetensors files, and from folders of .npy or IDX files."""

import gzip
import io
import math
import re
import struct
import zipfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from knncli.errors import InputError, MissingExtraError
from knncli.files import MappedFile, record_reads
from knncli.io import limits
from knncli.io.source import FormatError, Request, Source, from_array, unreadable_as
from knncli.text import listed, quoted

GZIP_MAGIC = b"\x1f\x8b"
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}

# Covers t10k-images-idx3-ubyte.gz, t10k-images.idx3-ubyte and emnist-digits-test-images-idx3-ubyte.
_FILE_NAME = re.compile(
    r"(?P<family>[^.].*[-_])?(?P<part>train|t10k|test)[-_.](?P<role>images|labels)"
    r"[-_.]idx\d[-_.][a-z]+(\.gz)?"
)


class Header(NamedTuple):
    """A header describes the array that follows it."""

    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype


def _read_idx_header(stream: BufferedIOBase) -> Header:
    """Leave the stream at the first element, or raise FormatError if it has no IDX header."""
    magic = stream.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES:
        raise FormatError(f"it is neither IDX nor .npy: it starts with {magic!r}")
    dimensions = magic[3]
    lengths = stream.read(4 * dimensions)
    if len(lengths) < 4 * dimensions:
        raise FormatError("it ends inside its header")
    return Header(struct.unpack(f">{dimensions}I", lengths), False, np.dtype(_TYPES[magic[2]]))


def find_files(folder: Path) -> dict[str, list[Path]]:
    """List a folder's IDX files by the array that they hold, an unpacked copy before its .gz."""
    found: dict[str, list[Path]] = {}
    families = set()
    for path in sorted(folder.iterdir(), key=lambda path: (path.suffix == ".gz", path.name)):
        match = _FILE_NAME.fullmatch(path.name.lower())
        if match and path.is_file():
            role = "x" if match["role"] == "images" else "y"
            part = "train" if match["part"] == "train" else "test"
            found.setdefault(f"{role}_{part}", []).append(path)
            families.add(f"{match['family'] or ''}train-*")
    if len(families) > 1:
        raise InputError(
            f"{folder} holds several IDX data sets ({', '.join(sorted(families))}). "
            "Give each a folder of its own."
        )
    return found


def as_meant(array: np.ndarray, path: Path) -> np.ndarray:
    """Undo the two variations on the format that only a file's name reveals."""
    name = path.name.lower()
    if re.match(r"emnist-.*idx3", name) and array.ndim == 3:  # it stores each image by columns
        return np.ascontiguousarray(array.transpose(0, 2, 1))
    if re.search(r"labels[-_.]idx2", name) and array.shape[1:] == (8,):
        return array[:, 0]  # QMNIST follows each digit with facts about its writer
    return array


MAPPED_FROM_BYTES = 1 << 28  # a smaller file is copied, so that rewriting it cannot crash a run
_DEFLATE_BEST_RATIO = 1032  # no gzip or zip stream unpacks to more than this times its size
_CHUNK_BYTES = 1 << 20


def read_array(path: Path) -> np.ndarray:
    """Read one .npy or IDX file, or map it into memory if it is large and not gzipped."""
    with unreadable_as(str(path)), path.open("rb") as file:
        size = path.stat().st_size
        if file.peek(2).startswith(GZIP_MAGIC):  # browsers unpack files and keep the .gz name
            return as_meant(_read_gzipped(file, size), path)
        header = _read_header(file)
        _check_length(header, size - file.tell())
        if size < MAPPED_FROM_BYTES:
            return as_meant(_unpack(file, header), path)
        content = np.memmap(file, np.uint8, "r", offset=file.tell())
        return as_meant(_arrange(content, header), path)


def file_shape(path: Path) -> tuple[int, ...]:
    with unreadable_as(str(path)), path.open("rb") as file:
        return _read_header(file).shape


def member_shape(path: Path, member: zipfile.ZipInfo) -> tuple[int, ...]:
    with _opened(path, member) as stream:
        return _read_header(stream).shape


def read_member(path: Path, member: zipfile.ZipInfo) -> np.ndarray:
    with _opened(path, member) as stream:
        header = _read_header(stream)
        _check_length(header, member.file_size - stream.tell())
        _check_expansion(header, min(member.compress_size, path.stat().st_size), str(path))
        return _unpack(stream, header)


@contextmanager
def _opened(path: Path, member: zipfile.ZipInfo) -> Iterator[zipfile.ZipExtFile]:
    with unreadable_as(f"{member.filename.removesuffix('.npy')!r} in {path}"):
        # Other methods have no bound on how far they expand.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FormatError("its compression is not NumPy's. Save it with numpy.savez")
        with zipfile.ZipFile(path) as archive, archive.open(member) as stream:
            yield cast(zipfile.ZipExtFile, stream)


def _read_gzipped(file: io.BufferedReader, size: int) -> np.ndarray:
    file.seek(max(size - 4, 0))
    recorded_length = int.from_bytes(file.read(), "little")  # gzip ends with it, modulo 2**32
    file.seek(0)
    with gzip.GzipFile(fileobj=file) as stream:
        header = _read_header(stream)
        _check_expansion(header, size, file.name)
        start = stream.tell()
        if (start + _length(header)) % 2**32 != recorded_length:
            # Either the header is wrong or the file was gzipped in pieces: count, keeping nothing.
            while stream.read(_CHUNK_BYTES) and stream.tell() - start <= _length(header):
                pass
            _check_length(header, stream.tell() - start)
            stream.seek(start)
        return _unpack(stream, header)


def _read_header(stream: io.BufferedReader | gzip.GzipFile | zipfile.ZipExtFile) -> Header:
    is_npy = stream.peek(6).startswith(np.lib.format.MAGIC_PREFIX)
    header = _read_npy_header(stream) if is_npy else _read_idx_header(stream)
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


def _read_npy_header(stream: io.BufferedIOBase) -> Header:
    start = io.BytesIO(stream.read(1 << 14))  # NumPy would read as much as the header asks for
    try:
        if np.lib.format.read_magic(start) == (1, 0):
            header = np.lib.format.read_array_header_1_0(start)
        else:
            header = np.lib.format.read_array_header_2_0(start)
    except Exception as error:  # NumPy parses it as Python, which can fail in many ways
        raise FormatError("its header is damaged. Save it again with NumPy") from error
    stream.seek(start.tell())
    return Header(*header)


def _length(header: Header) -> int:
    return math.prod(header.shape) * header.dtype.itemsize


def _mismatch(header: Header, finding: str) -> FormatError:
    return FormatError(
        f"its header claims {header.dtype.name} values of shape {header.shape}, "
        f"but the file {finding}. Download or save it again"
    )


def _check_length(header: Header, held: int) -> None:
    if held < _length(header):
        raise _mismatch(header, f"ends after {held:,} bytes of them")
    if held > _length(header):
        raise _mismatch(header, "goes on past them")


def _check_expansion(header: Header, packed_size: int, source: str) -> None:
    if _length(header) > packed_size * _DEFLATE_BEST_RATIO:
        raise _mismatch(header, "is too small to hold them")
    limits.check_unpacked(source, _length(header))


def _unpack(stream: io.BufferedIOBase, header: Header) -> np.ndarray:
    try:
        content = np.empty(_length(header), np.uint8)
    except MemoryError:
        raise FormatError("it does not fit in memory. Unpack it into a folder") from None
    filled = 0
    while count := stream.readinto(content[filled : filled + _CHUNK_BYTES].data):
        filled += count
    _check_length(header, filled + len(stream.read(1)))  # reaching the end checks the CRC too
    return _arrange(content, header)


def _arrange(content: np.ndarray, header: Header) -> np.ndarray:
    values = content.view(header.dtype)
    array = values.reshape(header.shape, order="F" if header.fortran_order else "C")
    return array.astype(header.dtype.newbyteorder("="), copy=False)


ONE_ARRAY = re.compile(r"(\.npy|[-.]idx(\d-\w+)?(\.gz)?)$", re.IGNORECASE)
_PART = re.compile(
    r"(train(?:ing)?)|(test(?:ing)?|t10k)|(val(?:id(?:ation)?)?(?!ue)|(?<![a-z])dev)"
)
_FEATURE_NAME = re.compile(r"xs?|data|inputs?|.*(feat(ure)?|emb(ed(ding)?)?|image|img|vector)s?")
_TARGET_NAME = re.compile(r"ys?|class(es)?|.*(label|target)s?")
_TENSOR_TYPES = {"F": "<f", "I": "<i", "U": "<u"}


@dataclass(frozen=True)
class Member:
    """A member is one array of a bundle, which is read only if it is needed."""

    name: str
    read: Callable[[], np.ndarray]
    read_shape: Callable[[], tuple[int, ...]]
    file: Path | None = None

    @property
    def part(self) -> str:
        match = _PART.search(self.name.lower())
        return ("", "train", "test", "validation")[match.lastindex or 0] if match else ""

    @property
    def role(self) -> str:
        """This is the name without its part, so that `X_train` and `x-test` have the same."""
        return re.sub("[^a-z0-9]", "", _PART.sub("", self.name.lower(), count=1))

    @property
    def shape(self) -> tuple[int, ...]:
        try:
            return self.read_shape()
        except InputError:  # an array that cannot be read matters only if it is chosen
            return ()


def part_of(name: str) -> str:
    """The part that a word of a file's or folder's name gives: train, test, validation or ""."""
    # In `kind=test`, the word is the value of a column by which Parquet files are partitioned.
    found = re.search(rf"(?<![a-z=])(?:{_PART.pattern})(?![a-z])", name.lower())
    return ("", "train", "test", "validation")[found.lastindex or 0] if found else ""


def held_out_part(parts: Collection[str], request: Request) -> str | None:
    """Choose which of the usable parts beside `train` is the test part, and tell the user."""
    chosen = next((part for part in ("test", "validation") if part in parts), None)
    if "validation" in parts and request.option == "--dataset":
        is_used = chosen == "validation" and request.spec.test is None
        request.note(
            f"{request.source}: the validation part serves as the test set."
            if is_used
            else f"{request.source}: left out the validation part, since there is a test set."
        )
    return chosen


def holds_array_files(request: Request) -> bool:
    return request.path.is_dir() and bool(_folder_members(request.path))


def read_folder(request: Request) -> Source:
    return _choose(_folder_members(request.path), request)


def read_one_array(request: Request) -> Source:
    member = _file_member("", request.path)
    return _source(request.source, (member, None))


def read_npz(request: Request) -> Source:
    path = request.path
    with unreadable_as(str(path)), zipfile.ZipFile(path) as archive:
        members = [
            Member(
                item.filename.removesuffix(".npy"),
                partial(read_member, path, item),
                partial(member_shape, path, item),
            )
            for item in archive.infolist()
        ]
    return _choose(members, request)


def read_safetensors(request: Request) -> Source:
    try:
        from safetensors import deserialize  # its NumPy interface cannot read bfloat16
    except ImportError as error:
        raise MissingExtraError("Reading safetensors", "formats") from error
    with unreadable_as(request.source):
        limits.check_unpacked(request.source, request.path.stat().st_size)
        tensors = sorted(deserialize(request.path.read_bytes()))

    def member(name: str, tensor: dict) -> Member:
        source = f"{quoted(name)} of {request.source}"
        return Member(name, partial(_tensor, tensor, source), lambda: tuple(tensor["shape"]))

    return _choose([member(name, tensor) for name, tensor in tensors], request)


def _tensor(tensor: dict, source: str) -> np.ndarray:
    kind, content = tensor["dtype"], tensor["data"]
    if kind == "BF16":  # this is the upper half of a float32
        values = (np.frombuffer(content, "<u2").astype(np.uint32) << 16).view(np.float32)
    elif kind == "BOOL":
        values = np.frombuffer(content, bool)
    elif match := re.fullmatch("([FIU])(8|16|32|64)", kind):
        values = np.frombuffer(content, f"{_TENSOR_TYPES[match[1]]}{int(match[2]) // 8}")
    else:
        raise InputError(f"{source} holds {kind} values. Save it as float32.")
    return values.reshape(tensor["shape"])


def _file_member(name: str, file: Path) -> Member:
    return Member(name, partial(read_array, file), partial(file_shape, file), file)


def _folder_members(folder: Path) -> list[Member]:
    with unreadable_as(str(folder)):
        files = {file.stem: file for file in sorted(folder.glob("[!.]*.npy"))}
        if "x_train" not in map(str.lower, files):
            files = {name: copies[0] for name, copies in find_files(folder).items()} or files
    return [_file_member(name, file) for name, file in files.items()]


def _choose(members: list[Member], request: Request) -> Source:
    """Pick the main pair of arrays, and the test pair that is named after it."""
    features, targets = _given(members, request) or _guessed(members, request)
    main = (features, targets)
    if features.part not in ("train", ""):
        return _source(request.source, main)
    tests = {member.role: member for member in members if member.part == "test"}
    test_features, test_targets = tests.get(features.role), targets and tests.get(targets.role)
    if test_features and (test_targets or not targets or request.option == "--input"):
        return _source(request.source, main, (test_features, test_targets))
    if found := test_features or test_targets:
        absent = targets if test_features and targets else features
        raise InputError(
            f"{request.source} has {quoted(found.name)} but no "
            f"{quoted(re.sub('(?i)train', 'test', absent.name))}. A test set needs both, so add "
            "the missing array or remove the other."
        )
    return _source(request.source, main)


def _given(members: list[Member], request: Request) -> tuple[Member, Member | None] | None:
    """Follow --arrays. A test set or an input may have other names, or the features alone."""
    names = [name.lower().removesuffix(".npy") for name in request.spec.arrays]
    if len(names) > 2:
        raise InputError("--arrays takes two names: the features, and then the targets.")
    by_name = {member.name.lower(): member for member in members}
    if not names or (request.training and names[0] not in by_name):
        return None
    lacking = [name for name in names if name not in by_name]
    if lacking and request.training is None:
        raise InputError(
            f"--arrays: {request.source} has no {listed(lacking)}. It has {_contents(members)}."
        )
    return by_name[names[0]], by_name.get(names[1]) if names[1:] else None


def _guessed(members: list[Member], request: Request) -> tuple[Member, Member | None]:
    parts = {member.part for member in members}
    part = next((part for part in ("train", "", "test") if part in parts), "validation")
    pool = [member for member in members if member.part == part]
    by_role = {member.role: member for member in pool}
    if "x" in by_role and "y" in by_role:
        return by_role["x"], by_role["y"]

    features = [member for member in pool if _FEATURE_NAME.fullmatch(member.role)]
    features = features or [m for m in pool if len(m.shape) > 1 and m.shape[1:] != (1,)] or pool
    features.sort(key=lambda member: -len(member.shape))
    others = [member for member in pool if member not in features[:1]]
    count = features[0].shape[:1] if features else ()
    named = [member for member in others if _TARGET_NAME.fullmatch(member.role)]
    columns = [member for member in others if member.shape in (count, (*count, 1))]
    targets = [member for member in named if member in columns] or named
    if not targets and request.needs_target:
        targets = [member for member in columns if not re.search("ids?$|ind(ex|ices)", member.role)]
    if len(features) == 1 and (len(targets) <= 1 or request.option == "--input"):
        return features[0], targets[0] if targets else None
    example = ",".join(member.name for member in features[:1] + targets[:1])
    raise InputError(
        f"Which arrays of {request.source} are the features and the targets? It has "
        f"{_contents(members)}. Name them, as in --arrays {quoted(example or 'X,Y', 200)}."
    )


def _contents(members: list[Member]) -> str:
    return ", ".join(f"{quoted(member.name)} {member.shape}" for member in members[:12]) or "none"


def _source(bundle: str, *pairs: tuple[Member, Member | None]) -> Source:
    def source(member: Member) -> str:
        return f"{quoted(member.name)} of {bundle}" if member.name else bundle

    parts = []
    for features, targets in pairs:
        record_reads(member.file for member in (features, targets) if member and member.file)
        # The file is noted first, so that a change while it is being opened counts too.
        with unreadable_as(bundle):
            mapped = (MappedFile.at(features.file),) if features.file else ()
        array, labels = features.read(), targets.read() if targets else None
        mapped = mapped if isinstance(array, np.memmap) else ()
        parts.append(
            from_array(array, source(features), labels, source(targets or features), mapped=mapped)
        )
    return Source(*parts)
