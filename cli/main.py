"""The entry point. No command imports torch before it runs, so `--help` answers at once."""

import io
import sys
from typing import Any

import click

from dglsess import DglsessError, __version__

from . import compare, demo, evaluate, graph, info, models, preprocess, recommend, serve, similar, train
from .output import escape_control_characters, report_stdout_errors
from .signals import handle_termination


class Commands(click.Group):
    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)  # in the order of the job

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        with report_stdout_errors():  # --help and --version print here
            return super().parse_args(context, args)

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except DglsessError as error:
            raise click.ClickException(str(error)) from error
        except BrokenPipeError:
            raise  # Click ends quietly on it
        except (OSError, MemoryError, RuntimeError) as error:
            from dglsess.storage.errors import format_error, is_out_of_memory

            if is_out_of_memory(error):
                raise click.ClickException(f"Out of memory ({format_error(error)}).") from error
            if not isinstance(error, OSError):
                raise
            with report_stdout_errors():  # fails again if the error came from a command's --help
                sys.stdout.flush()
            filename = f": {error.filename}" if error.filename else ""
            raise click.ClickException(escape_control_characters(f"{error.strerror or error}{filename}")) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="dglsess")
@click.pass_context
def main(context: click.Context) -> None:
    """From a shop's event log to an evaluated, served next-item recommender.

    \b
      dglsess preprocess events.csv
      dglsess train hicg
      dglsess eval --by-length
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # ids may hold characters that the locale lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    if context.invoked_subcommand not in ("serve", "train"):  # uvicorn and `train` install their own handlers
        context.with_resource(handle_termination())


for module in (demo, preprocess, train, evaluate, recommend, similar, compare, serve, graph, info, models):
    main.add_command(module.command)
