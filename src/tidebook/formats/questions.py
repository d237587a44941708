"""What a file's layout leaves open, and the settings that would settle it.

A reader asks and then reads on under the first answer, so that one message can list all that the file needs. No row of
such a file is loaded. Each answer works as it is printed.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tidebook.rows.suggestions import AmbiguousLayout, setting


class Answer(NamedTuple):
    settings: Mapping[str, object]
    purpose: str
    """Ends the sentence "Set …"."""

    def __str__(self) -> str:
        return f"{' and '.join(setting(key, value) for key, value in self.settings.items())} {self.purpose}"


class Question(NamedTuple):
    problem: str
    answers: Sequence[Answer]
    """The likeliest first."""

    def __str__(self) -> str:
        return f"{self.problem}. Set {', or '.join(map(str, self.answers))}."


def unclear_layout(name: str, questions: Sequence[Question]) -> AmbiguousLayout:
    if len(questions) == 1:
        return AmbiguousLayout(f"{name}: {questions[0]}")
    *keys, last = (f"`{key}`" for question in questions for key in question.answers[0].settings)
    listed = "".join(f"\n  {question}" for question in questions)
    return AmbiguousLayout(
        f"{name} cannot be read without a guess at {', '.join(keys)} and {last}, under `from`:{listed}"
    )
