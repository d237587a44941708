"""Print docs/reference/commands-and-keys.md from the commands and the config sections themselves: `make reference`."""

from collections.abc import Iterator
from typing import Any, get_args

import click

from tidebook.cli import command_line
from tidebook.config.connectors import DestinationConfig, SourceConfig, import_object
from tidebook.config.decode import is_model
from tidebook.config.model import Model, fields
from tidebook.config.project import ProjectFile

SHARED = {option.name for option in command_line.params} | {"help"}


def options(command: click.Command, context: click.Context, skip: set[Any]) -> Iterator[str]:
    own = (option for option in command.params if isinstance(option, click.Option) and option.name not in skip)
    records = [option.get_help_record(context) for option in own]
    if rows := [f"| `{names}` | {text} |" for names, text in filter(None, records)]:
        yield from ("| Option | Meaning |", "| --- | --- |", *rows, "")


def commands(group: click.Group, path: str) -> Iterator[str]:
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{path} {name}")
            continue
        usage = " ".join((path, name, *command.collect_usage_pieces(click.Context(command))[1:]))
        text = " ".join(command.help.split())
        yield from (f"### {path} {name}", "", f"`{usage}`: {text[0].lower()}{text[1:]}", "")
        yield from options(command, click.Context(command), SHARED)


def models_in(kind: Any) -> list[type[Model]]:
    if kind in (SourceConfig, DestinationConfig):
        return [import_object(reference) for reference in kind.BUILT_IN.values()]
    return [kind] if is_model(kind) else [model for part in get_args(kind) for model in models_in(part)]


def sections() -> Iterator[str]:
    pending, seen = [ProjectFile], {ProjectFile}
    while pending:
        model = pending.pop(0)
        short = f"A bare value stands for `{model.SHORT}`." if model.SHORT else ""
        yield from (f"### {model.__name__}", "", *([short, ""] if short else []), "| Key | Meaning |", "| --- | --- |")
        for key, field in fields(model).items():
            inner = list(dict.fromkeys(models_in(field.type)))
            links = ", ".join(f"[{one.__name__}](#{one.__name__.lower()})" for one in inner)
            meaning = " ".join(
                filter(None, (field.description, "Required." * field.required, links and f"See {links}."))
            )
            yield f"| `{key}` | {meaning.replace('|', '/')} |"
            pending += [one for one in inner if one not in seen]
            seen.update(inner)
        yield ""


def reference() -> str:
    lines = [
        *("# Reference", "", "Every command and every key. `make reference` writes this page.", ""),
        *("## Commands", "", "These options go before or after any command that they apply to.", ""),
        *options(command_line, click.Context(command_line), {"help", "version"}),
        *commands(command_line, "tidebook"),
        *("## tidebook.yml", "", "Where a list is wanted, a single item will do.", ""),
        *sections(),
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference(), end="")
