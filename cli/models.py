import click

from .output import json_option, print_json, print_table, print_text


@click.command("models")
@click.argument("model", required=False)
@json_option
def command(model: str | None, as_json: bool) -> None:
    """List the models, or one model's settings under each recipe."""
    from dglsess.models.registry import describe_model, list_model_names

    described = [describe_model(name) for name in ([model] if model else list_model_names())]
    if as_json:
        print_json(described[0] if model else described)
    elif model:
        description = described[0]
        print_text(f"{model}: {description['summary']}", "bold")
        rows = [
            [key, meaning, *(str(settings[key]).lower() for settings in description["recipes"].values())]
            for key, meaning in description["settings"].items()
        ]
        print_table(["Setting", "Meaning", *description["recipes"]], rows, text_columns=2)
    else:
        rows = [
            [description["name"], ", ".join(["items", *description["uses"]]), description["summary"]]
            for description in described
        ]
        print_table(["Model", "Uses", "What it is"], rows, text_columns=3)
        print_text("`dglsess models MODEL` lists a model's settings and recipes.")
