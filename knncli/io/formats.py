"""This is the table of readers. The first that recognises a file reads it."""

from collections.abc import Callable
from typing import NamedTuple

from knncli.errors import InputError
from knncli.io import arff, arrays, delimited, excel, images, libsvm, orange, parquet
from knncli.io.source import Request, Source


class Reader(NamedTuple):
    recognises: Callable[[Request], bool]
    read: Callable[[Request], Source]


def _ends_with(*endings: str) -> Callable[[Request], bool]:
    return lambda request: request.path.suffix.lower() in endings and not request.path.is_dir()


def _refuse_format(request: Request) -> Source:
    raise InputError(
        f"{request.source}: {request.path.suffix} files are not read. "
        "Save it as CSV, xlsx or Parquet."
    )


def _refuse_folder(request: Request) -> Source:
    raise InputError(
        f"{request.source} is a folder with no data set in it. Name a file, or a folder of .npy "
        "files, of Parquet files, of IDX files named like train-images-idx3-ubyte, or of images."
    )


_UNREAD = (".xls", ".ods", ".numbers", ".json", ".jsonl", ".pkl", ".pt", ".pth", ".zst", ".tar")

READERS = (
    Reader(arrays.holds_array_files, arrays.read_folder),
    Reader(parquet.is_parquet, parquet.read_parquet),
    Reader(lambda request: images.is_images(request.name), images.read_images),
    Reader(lambda request: request.name != "-" and request.path.is_dir(), _refuse_folder),
    Reader(lambda request: bool(arrays.ONE_ARRAY.search(request.name)), arrays.read_one_array),
    Reader(_ends_with(".npz"), arrays.read_npz),
    Reader(_ends_with(".safetensors"), arrays.read_safetensors),
    Reader(arrays.is_mat, arrays.read_mat),
    Reader(_ends_with(".xlsx", ".xlsm"), excel.read_excel),
    Reader(_ends_with(*_UNREAD), _refuse_format),
    # The rest are text, which is known by its first lines.
    Reader(arff.is_arff, arff.read_arff),
    Reader(libsvm.is_libsvm, libsvm.read_libsvm),
    Reader(orange.is_orange, orange.read_orange),
    Reader(lambda request: True, delimited.read_delimited),
)


def read(request: Request) -> Source:
    return next(reader for reader in READERS if reader.recognises(request)).read(request)
