"""A bundle holds named arrays: a .npz file, a safetensors file, or a folder of .npy or IDX files.

Names, and failing those shapes, say which arrays are the features and the targets.
"""

import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from knncli.columns.arrays import Arrays, target_column
from knncli.errors import InputError, MissingExtraError
from knncli.files import MappedFile, record_reads
from knncli.io import idx, limits, npy
from knncli.io.request import Request, Source
from knncli.io.streams import unreadable_as
from knncli.text import listed, quoted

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


def holds_array_files(request: Request) -> bool:
    return request.path.is_dir() and bool(_folder_members(request.path))


def read_folder(request: Request) -> Source:
    return _choose(_folder_members(request.path), request)


def read_one_array(request: Request) -> Source:
    member = _file_member("", request.path)
    return Source(_read_pair(member, None, request.source))


def read_npz(request: Request) -> Source:
    path = request.path
    with unreadable_as(str(path)), zipfile.ZipFile(path) as archive:
        members = [
            Member(
                item.filename.removesuffix(".npy"),
                partial(npy.read_member, path, item),
                partial(npy.member_shape, path, item),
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
    return Member(name, partial(npy.read_array, file), partial(npy.file_shape, file), file)


def _folder_members(folder: Path) -> list[Member]:
    with unreadable_as(str(folder)):
        files = {file.stem: file for file in sorted(folder.glob("[!.]*.npy"))}
        if "x_train" not in map(str.lower, files):
            files = {name: copies[0] for name, copies in idx.find_files(folder).items()} or files
    return [_file_member(name, file) for name, file in files.items()]


def _choose(members: list[Member], request: Request) -> Source:
    """Pick the main pair of arrays, and the test pair that is named after it."""
    features, targets = _given(members, request) or _guessed(members, request)
    main = _read_pair(features, targets, request.source)
    if features.part not in ("train", ""):
        return Source(main)
    tests = {member.role: member for member in members if member.part == "test"}
    test_features, test_targets = tests.get(features.role), targets and tests.get(targets.role)
    if test_features and (test_targets or not targets or request.option == "--input"):
        return Source(main, _read_pair(test_features, test_targets, request.source))
    if found := test_features or test_targets:
        absent = targets if test_features and targets else features
        raise InputError(
            f"{request.source} has {quoted(found.name)} but no "
            f"{quoted(re.sub('(?i)train', 'test', absent.name))}. A test set needs both, so add "
            "the missing array or remove the other."
        )
    return Source(main)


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


def _read_pair(features: Member, targets: Member | None, bundle: str) -> Arrays:
    def source(member: Member) -> str:
        return f"{quoted(member.name)} of {bundle}" if member.name else bundle

    record_reads(member.file for member in (features, targets) if member and member.file)
    # The file is noted first, so that a change while it is being opened counts too.
    with unreadable_as(bundle):
        mapped = (MappedFile.at(features.file),) if features.file else ()
    array = features.read()
    target = target_column(targets.read(), source(targets)) if targets else None
    arrays = Arrays.of(array, source(features), target)
    return replace(arrays, mapped=mapped if isinstance(array, np.memmap) else ())
