"""The JSON Schema of a project file, for editors."""

from collections.abc import Mapping
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

from tidebook.config.connectors import is_plugin
from tidebook.config.decode import alternatives, is_model
from tidebook.config.model import Model, Parsed, fields
from tidebook.config.project import ProjectFile
from tidebook.config.scalars import JSON_TREE

_TYPES = {NoneType: "null", bool: "boolean", int: "integer"}
# Text keeps its spelling, so what an editor reads as a number or a boolean is fine there too.
_TEXT = ["string", "number", "boolean"]


def json_schema() -> dict[str, Any]:
    """Build the JSON Schema from the annotations of the config sections."""
    definitions: dict[str, Any] = {}
    root = _describe_model(ProjectFile, definitions)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Tidebook",
        **root,
        "$defs": definitions,
    }


def _describe(kind: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    origin, arguments = get_origin(kind), get_args(kind)
    if len(choices := alternatives(kind)) > 1:
        return {"anyOf": [_describe(choice, definitions) for choice in choices]}
    if is_model(kind):
        name = f"{kind.__module__}.{kind.__name__}" if is_plugin(kind) else kind.__name__
        definitions[name] = _describe_model(kind, definitions)
        return {"$ref": f"#/$defs/{name}"}
    if origin is Mapping:
        return {"type": "object", "additionalProperties": _describe(arguments[1], definitions)}
    if origin is tuple:
        item = _describe(arguments[0], definitions)
        return {"anyOf": [{"type": "array", "items": item}, item]}
    if origin is Literal:
        return {"enum": list(arguments)}
    if JSON_TREE in arguments:
        return {}
    if origin is Annotated:
        return {"type": list(next(mark.json_types for mark in arguments if isinstance(mark, Parsed)))}
    return {"type": _TYPES.get(kind, _TEXT)}


def _describe_model(model: type[Model], definitions: dict[str, Any]) -> dict[str, Any]:
    keys = fields(model)
    section = {
        "type": ["object", "null"],
        "properties": {
            key: {"description": field.description, **_describe(field.type, definitions)} for key, field in keys.items()
        },
        "required": [key for key, field in keys.items() if field.required],
        "additionalProperties": False,
    }
    return {"anyOf": [section, _describe(keys[model.SHORT].type, definitions)]} if model.SHORT else section
