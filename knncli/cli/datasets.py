"""`knn fetch`: put data sets in the cache, or list them."""

import click

from knncli.cli import output
from knncli.console import Console
from knncli.errors import InputError, did_you_mean
from knncli.io.registry import REGISTRY


@click.command("fetch")
@click.argument(
    "names",
    metavar="NAME...",
    nargs=-1,
    shell_complete=lambda ctx, param, typed: [n for n in REGISTRY if n.startswith(typed)],
)
@click.option(
    "--list",
    "show_list",
    is_flag=True,
    help="List the built-in data sets, with their sources and licences.",
)
@click.option(
    "--from",
    "source",
    metavar="DIR_OR_URL",
    help="Take the files from this folder or URL instead of the usual download sites.",
)
@click.option("--quiet", is_flag=True, help="Hide progress bars and notes.")
def fetch(names: tuple[str, ...], show_list: bool, source: str | None, quiet: bool) -> None:
    """Download built-in data sets into the cache, and check that they are intact.

    Other commands fetch what they need, so this is for preparing a CI cache or a machine with no
    network. KNN_DATA_DIR moves the cache, and KNN_OFFLINE=1 forbids downloads.

    \b
    Example:
      knn fetch fashion-mnist --from downloads/fashion
    """
    known = f"The data sets are {', '.join(REGISTRY)}."
    for name in names:
        if name not in REGISTRY:
            raise InputError(
                f"No data set is named '{name}'.{did_you_mean(name, REGISTRY)} {known}"
            )
    if show_list:
        _print_registry(names or tuple(REGISTRY))
        return
    if not names:
        raise InputError(f"Name a data set to fetch, or use --list. {known}")

    from knncli.io import fetch

    for name in dict.fromkeys(names):
        place = fetch.fetch(REGISTRY[name], Console(quiet).note, source=source, progress=not quiet)
        output.show(f"{name}: verified, in {click.format_filename(place)}")


def _print_registry(names: tuple[str, ...]) -> None:
    from knncli.files import cache_folder
    from knncli.io import fetch

    width = max(map(len, names))
    for entry in (REGISTRY[name] for name in names):
        state = "embedded"
        if entry.mirrors:
            state = "cached" if fetch.is_cached(entry) else "to download"
        output.show(f"{entry.name:{width}}  {entry.summary}; target {entry.target}; {state}")
        output.show(f"{'':{width}}  {entry.credit}. Licence: {entry.licence}")
    output.show(f"\nCache: {click.format_filename(cache_folder())}")
