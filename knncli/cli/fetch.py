"""`knn fetch`: put data sets in the cache, or list them."""

import click

from knncli.datasets.registry import REGISTRY
from knncli.errors import InputError, did_you_mean


def _complete_name(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    return [name for name in REGISTRY if name.startswith(start)]


@click.command()
@click.argument("names", metavar="NAME...", nargs=-1, shell_complete=_complete_name)
@click.option("--list", "show_list", is_flag=True, help="Show the data sets and their credits.")
@click.option(
    "--from",
    "source",
    metavar="DIR_OR_URL",
    help="Take the files from this folder or address instead of the mirrors.",
)
@click.option("--quiet", is_flag=True, help="Drop progress and notes.")
def fetch(names: tuple[str, ...], show_list: bool, source: str | None, quiet: bool) -> None:
    """Put data sets in the cache, verified.

    Other commands fetch what they need, so this is for preparing a CI cache or a machine with no
    network. KNN_DATA_DIR moves the cache, and KNN_OFFLINE=1 forbids downloads.

    \b
    Example:
      knn fetch fashion-mnist --from /usr/share/datasets/fashion-mnist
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

    from knncli.datasets import store

    def note(line: str) -> None:
        if not quiet:
            click.echo(line, err=True)

    for name in dict.fromkeys(names):
        place = store.fetch(REGISTRY[name], note, source=source, progress=not quiet)
        click.echo(f"{name}: verified, in {click.format_filename(place)}")


def _print_registry(names: tuple[str, ...]) -> None:
    from knncli.datasets import store
    from knncli.files import cache_folder

    width = max(map(len, names))
    for entry in (REGISTRY[name] for name in names):
        state = "embedded"
        if entry.mirrors:
            state = "cached" if store.is_cached(entry) else "to download"
        click.echo(f"{entry.name:{width}}  {entry.summary}; target {entry.target}; {state}")
        click.echo(f"{'':{width}}  {entry.credit}. Licence: {entry.licence}")
    click.echo(f"\nCache: {click.format_filename(cache_folder())}")
