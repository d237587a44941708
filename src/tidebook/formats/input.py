"""What every reader is handed."""

import io
import shutil
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from tidebook.config.formats import Reading
from tidebook.connectors.context import UnitContext
from tidebook.formats.limits import MB
from tidebook.formats.questions import Answer, Question, unclear_layout
from tidebook.rows.batches import TextStyle
from tidebook.rows.rejects import quoted

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


class Input(NamedTuple):
    context: UnitContext
    stream: BinaryIO
    """Buffered: a read is short only at the end."""
    name: str
    reading: Reading
    known: Sequence[str] = ()
    """The names of the columns that the destination, or the files before this one, have."""
    questions: list[Question] | None = None
    """Given by a caller that will raise them once the file is read."""

    def ask(self, problem: str, *answers: Answer) -> None:
        """Have the file refused for want of a setting. If this returns, read on under the first answer."""
        if self.questions is None:
            raise unclear_layout(self.name, [Question(problem, answers)])
        self.questions.append(Question(problem, answers))

    def show(self, value: str | None) -> str:
        """A value as a message may quote it."""
        return quoted(value, self.context.scope.secrets, is_secret=self.context.load.hides_values)

    @property
    def style(self) -> TextStyle:
        return TextStyle.of(self.reading)

    def seekable(self) -> BinaryIO:
        """For formats that are not read from front to back. A stream is copied to disk first."""
        if self.stream.seekable():
            return self.stream
        copy = (self.context.scratch() / "input").open("w+b")
        shutil.copyfileobj(self.stream, copy, MB)
        copy.seek(0)
        return copy


class _Pulled(io.RawIOBase):
    def __init__(self, read: Callable[[int], bytes], head: bytes) -> None:
        self._read, self._left = read, memoryview(head)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        target = memoryview(buffer)
        data = self._left or memoryview(self._read(len(target)))
        size = min(len(data), len(target))
        target[:size], self._left = data[:size], data[size:]
        return size


def stream_of(read: Callable[[int], bytes], head: bytes = b"") -> BinaryIO:
    """A buffered stream of `head` and then all that `read` gives, which may be more or less than it is asked for."""
    return io.BufferedReader(_Pulled(read, head))


def peek(stream: BinaryIO, size: int) -> tuple[bytes, BinaryIO]:
    """The first bytes, and a stream that still begins with them."""
    if isinstance(stream, io.BufferedReader | io.BufferedRandom | io.BytesIO) and stream.seekable():
        head = stream.read(size)
        stream.seek(-len(head), io.SEEK_CUR)
        return head, stream
    buffered = stream_of(stream.read)
    head = buffered.read(size)
    return head, stream_of(buffered.read, head)
