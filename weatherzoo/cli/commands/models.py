from typing import Annotated

import typer


def command(
    download: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Bring this model into the cache now. May be repeated."),
    ] = None,
) -> None:
    """List the models that go by a name, and which of them are in the cache."""
    from weatherzoo.loading.published.listing import describe_models, download_models

    download_models(download or [])
    print(describe_models())
