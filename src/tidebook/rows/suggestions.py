"""Telling the user how columns of text were read, and which settings would have them read otherwise.

Each setting is printed as YAML between backticks, and works as it stands on the file that it was made for.
"""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from tidebook.errors import Failure
from tidebook.rows.batches import TextStyle
from tidebook.rows.column_history import MIXED, ColumnNote
from tidebook.rows.inference.columns import Column
from tidebook.rows.inference.conversion import Question, Suggestion
from tidebook.rows.types import JSON, is_moment, is_number, type_name

_MOST_NULLS = 5
_LONGEST_NULL = 40
_MOST_LISTED = 10


class AmbiguousValues(Failure):
    """Some values could mean two things, and nothing that was loaded before says which."""


class AmbiguousLayout(Failure):
    """A file's rows cannot be told without a guess. Raised after the rows that the likeliest guess gives."""


class Example(NamedTuple):
    place: str
    value: str
    """As a message may quote it."""


class Advisor:
    def __init__(self, columns: Collection[Column], style: TextStyle | None, *, quotes_values: bool) -> None:
        """`style` has the source's settings, or is None if the source takes none."""
        self._columns, self._style, self._quotes_values = columns, style, quotes_values

    def unclear(self, examples: Mapping[Column, Example]) -> AmbiguousValues:
        """One message for all the columns that have a question."""
        questions = {column: column.question for column in examples if column.question}
        problems = [
            f"{examples[column].place}, column `{column.target.name}`: {examples[column].value} {question.problem}"
            for column, question in questions.items()
        ]
        settings = [
            self._answers([one for one in questions.values() if one.setting == key])
            for key in dict.fromkeys(question.setting for question in questions.values() if question.setting)
        ]
        ways = []
        if settings and all(settings):
            ways.append(f"Under `from`, set {'; and '.join(' or '.join(choices) for choices in settings)}.")
            if self._style and not self._style.base_year and re.search("(?<!y)yy(?!y)", ways[0]):
                ways.append("`yy` means 1969 to 2068, unless `base_year` names another first year, such as 1930.")
        exists = any(column.target.type is not None and not column.target.declared for column in questions)
        as_text = _declaration({column.target.name: pa.string() for column in questions})
        ways.append(f"To keep the text as it is, set {as_text}{', and run with --full' if exists else ''}.")
        ways += [] if self._style else ["`derive` can convert it from there."]
        if len(problems) == 1:
            return AmbiguousValues(" ".join((*problems, *ways)))
        more = [f"and {len(problems) - _MOST_LISTED} more"] if len(problems) > _MOST_LISTED else []
        listed = "".join(f"\n  {line}" for line in (*problems[:_MOST_LISTED], *more))
        return AmbiguousValues(f"{len(problems)} columns cannot be read without a guess. {' '.join(ways)}{listed}")

    def text_notice(self, column: Column, example: Example | None) -> str:
        assert column.fallback
        name, (reason, suggestion) = column.target.name, column.fallback
        value = f"{example.value} ({example.place})" if example else "a value"
        sentences = [f"Column `{name}` is loaded as {type_name(column.type)}, because {reason.format(value=value)}."]
        if suggestion and (settings := self._settings_for(name, suggestion)):
            sentences += [f"To get a type, set {settings}, and run with --full.", suggestion.remark]
        sentences.append(f"To keep it as it is, set {_declaration({name: column.type})}.")
        return " ".join(filter(None, sentences))

    def _settings_for(self, name: str, suggestion: Suggestion) -> str | None:
        under_from, misfits, words = [], suggestion.misfits, suggestion.words
        if question := suggestion.question:
            if not (choices := self._answers([question])):
                return None
            # The type was chosen for the first decimal mark, and a date's is the same in any order.
            under_from.append(choices[0] if question.setting == "decimal" else " or ".join(choices))
        is_short = 0 < len(words) <= _MOST_NULLS and max(map(len, words)) <= _LONGEST_NULL
        if self._style and self._quotes_values and is_short:
            under_from.append(f"`nulls: {json.dumps([*self._style.nulls, *sorted(words)], ensure_ascii=False)}`")
            misfits -= sum(words.values())
        settings = [_declaration({name: suggestion.type}), *(f"{one} under `from`" for one in under_from)]
        settings += [f"`tolerate: {misfits}` to reject the rows that do not fit"] if misfits > 0 else []
        return " and ".join(settings)

    def _answers(self, questions: Sequence[Question]) -> list[str]:
        """The values of one setting that settle all these questions, and leave the other columns as they are."""
        if self._style is None or not questions[0].setting:
            return []
        choices = dict.fromkeys(choice for question in questions for choice in question.answers)
        if questions[0].setting == "decimal":
            typed = (column for column in self._columns if is_number(column.type) and not column.question)
            proved = {column.note.decimal for column in typed} - {None, MIXED}
            return [f'`decimal: "{mark}"`' for mark in choices if proved <= {mark}]
        used = {one for column in self._columns if is_moment(column.type) for one in column.date_formats}
        found = []
        for order in choices:
            own = (question.answers.get(order) or next(iter(question.answers.values())) for question in questions)
            formats = list(dict.fromkeys((*self._style.date_format, *(one for some in own for one in some))))
            if _are_distinct({*formats, *used}):
                listed = ", ".join(map(_scalar, formats))
                found.append(f"`date_format: {listed if len(formats) == 1 else f'[{listed}]'}`")
        return list(dict.fromkeys(found))


def lasting_notice(name: str, kind: pa.DataType, note: ColumnNote) -> str | None:
    """What `status` says about a column of this type that is not declared."""
    if kind in (pa.string(), JSON):
        return note.text_notice
    if note.currency not in (None, MIXED) and is_number(kind):
        fact = f"holds amounts in {note.currency}. The sign is left out, and a row with another is rejected"
    elif note.short_years and is_moment(kind):
        fact = "has years of two digits, which are read as 2000 to 2039"
    else:
        return None
    return f"Column `{name}` {fact}. To confirm that, set {_declaration({name: kind})}."


def describe_type(column: Column) -> str:
    """The column's type, with what else a value must have to fit it."""
    note, ways = column.note, []
    if is_number(column.type):
        ways += [f"in {note.currency}"] if note.currency not in (None, MIXED) else []
        ways += ["with a decimal comma"] if note.decimal == "," else []
    elif is_moment(column.type) and note.date_order not in (None, MIXED):
        ways.append(f"with the {note.date_order} first")
    return " ".join((type_name(column.type), *ways))


def way_to_keep(names: Iterable[str]) -> str:
    """For values that do not fit the types which these columns have from earlier loads."""
    return (
        f"To keep such values, set {_declaration(dict.fromkeys(names, pa.string()))} and reload: "
        "`tidebook run JOB --full`. If they mean null, list them in `nulls` under `from`."
    )


def layout_notice(name: str, notice: str) -> str:
    """What `status` says about a column that a file's reader has a remark on."""
    return f"{notice} To confirm it as it is, declare `{name}` in `columns`."


def setting(key: str, value: object) -> str:
    """As a message prints it. The value is text, a number or a list of texts."""
    spelled = f"[{', '.join(map(_scalar, value))}]" if isinstance(value, list) else value
    return f"`{key}: {_scalar(value) if isinstance(value, str) else spelled}`"


def _are_distinct(formats: Collection[str]) -> bool:
    """Whether no value could be read by two of the formats."""
    layouts = {re.sub("(?<![dMy])(dd?|MM?|yy)(?![dMy])", "9", one) for one in formats}
    return len(layouts) == len(formats)


def _declaration(kinds: Mapping[str, pa.DataType]) -> str:
    pairs = (f"{_scalar(name)}: {_scalar(type_name(kind))}" for name, kind in kinds.items())
    return f"`columns: {{{', '.join(pairs)}}}`"


def _scalar(text: str) -> str:
    """As YAML, in quotes only if it needs them."""
    is_plain = re.fullmatch(r"[^\W\d][\w./-]*", text) and text.lower() not in ("null", "true", "false")
    return text if is_plain else json.dumps(text, ensure_ascii=False)
