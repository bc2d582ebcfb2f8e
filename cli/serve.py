from pathlib import Path

import click

from .arguments import PATH
from .output import device_option


@click.command("serve")
@click.argument("run", type=PATH)
@click.option("--items", "table", metavar="TABLE", help="Use this item table, and reload it when it changes.")
@click.option("--host", default="127.0.0.1", show_default=True, help="There is no authentication: open it with care.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, metavar="N")
@device_option
def command(run: Path, table: str | None, host: str, port: int, device: str) -> None:
    """Answer POST /recommend and POST /similar over HTTP. When RUN is replaced, the new one takes over."""
    try:
        from dglsess.server import serve
    except ModuleNotFoundError as error:
        advice = "Install dglsess with its serve extra: pip install '.[serve]' in a clone."
        raise click.ClickException(f"Serving needs {error.name}. {advice}") from error
    serve(run, host, port, device, table)
