"""Readers check these limits from metadata or while streaming, before they spend memory."""

from knncli.errors import InputError

MAX_ROWS = 20_000_000
MAX_CELLS = 500_000_000
MAX_SPARSE_COLUMNS = 2_000_000
MAX_SHEET_CELLS = 20_000_000
MAX_TEXT_BYTES = 4_000_000_000
MAX_LINE_BYTES = 10_000_000
MAX_UNPACKED_BYTES = 8 << 30
MAX_IMAGE_PIXELS = 80_000_000


def check_table(source: str, *, rows: int = 0, cells: int = 0, size: int = 0) -> None:
    for amount, limit, unit in (
        (rows, MAX_ROWS, "rows"),
        (cells, MAX_CELLS, "cells"),
        (size, MAX_TEXT_BYTES, "bytes"),
    ):
        if amount > limit:
            raise InputError(
                f"{source} is past the limit for a table, {limit:,} {unit}. "
                "Save it as a folder of .npy files, which need not fit in memory."
            )


def check_sheet(source: str, cells: int) -> None:
    if cells > MAX_SHEET_CELLS:
        raise InputError(
            f"{source} is past the limit for a sheet, {MAX_SHEET_CELLS:,} cells, counting those "
            "that only have a style. Save it as CSV."
        )


def check_sparse(source: str, rows: int, columns: int) -> None:
    if rows * columns > MAX_CELLS:
        raise InputError(
            f"{source} would have {rows:,} x {columns:,} cells with its zeros filled in, which "
            f"is past the limit of {MAX_CELLS:,}. Keep fewer rows or features."
        )
    if columns > MAX_SPARSE_COLUMNS:
        raise InputError(
            f"{source} has {columns:,} columns, which is past the limit of "
            f"{MAX_SPARSE_COLUMNS:,}. Number the features without gaps, or keep fewer."
        )


def check_unpacked(source: str, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{source} takes {size / 2**30:.1f} GiB in memory, and the limit is "
            f"{MAX_UNPACKED_BYTES >> 30} GiB. Unpack it into a folder of .npy files, which are "
            "memory-mapped and may be of any size."
        )


def check_image(source: str, pixels: int) -> None:
    if pixels > MAX_IMAGE_PIXELS:
        raise InputError(
            f"{source} is past the limit for an image, {MAX_IMAGE_PIXELS:,} pixels. Shrink it."
        )
