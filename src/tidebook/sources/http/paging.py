"""From one page to the next, and the proof that the last one was the last."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from tidebook.config.http import HttpSource
from tidebook.config.pagination import Spot
from tidebook.errors import Failure, Transient
from tidebook.formats.envelope_fields import EnvelopeField
from tidebook.formats.error_documents import lone_message, says_no_rows
from tidebook.formats.json_path import MissingPath
from tidebook.http.client import moved
from tidebook.http.messages import Reply, Request
from tidebook.http.urls import follow
from tidebook.sources.http import signs
from tidebook.sources.http.pages import Page
from tidebook.sources.http.partial import cut_sign, unfinished_sign
from tidebook.wording import counted

MOST_IDLE_PAGES = 1000
"""Pages in a row that bring no new rows. Filtered searches do serve a few, but not without end."""

_ASK_FOR_LESS = "Ask for less at a time, as with shorter windows. If a part is all you want, set `allow_partial: true`."


class Pager:
    def __init__(self, config: HttpSource, request: Request) -> None:
        self._config, self._style = config, config.pagination
        style = self._style
        self._counter = style.offset or style.page
        self._start = style.first if style.first is not None else 1 if style.page else 0
        self._base = request.setting(style.limit, style.size) if style.limit else request
        self.first = self._numbered(0, 0) if self._counter else self._base
        self.pages = self.rows = 0
        self._total: int | None = None
        self._page_size = self._idle = 0
        self._contents: set[int] = set()
        self._asked = {_identity(self.first)}
        self._last: Page | None = None
        self._first_signs: list[EnvelopeField] = []
        self._first_ends: list[object] = []
        self._has_pointed = self._sent_zero = False

    def after(self, page: Page) -> Request | None:
        """The request that follows a page which has been read, or None if all rows are there."""
        self._last = page
        self.pages += 1
        self.rows += page.count
        self._page_size = max(self._page_size, page.count) if self._style.page else page.count
        self._check_is_finished(page)
        if self._config.paginate == "none":
            return None
        if self.pages == 1 and page.is_list and self._start <= 1 and not signs.is_later_page(page.signs):
            self._first_signs = page.signs
        following = None if page.is_void else self._following(page)
        if following is None:
            self._check_end(page)
            self._check_is_whole(page)
        elif (identity := _identity(following)) in self._asked:
            raise page.reply.failure(
                f"Page {self.pages} leads to one that was already fetched, so the pages form a loop. "
                "Check the parameter's name in `paginate`. If the reply marks the last page, add `more` or `last`."
            )
        else:
            self._asked.add(identity)
        return following

    def is_past_the_end(self, refusal: Reply) -> bool:
        """Some servers have no empty page after the last numbered one, but a 404."""
        if refusal.status != 404 or 404 in self._config.statuses.failed or not self._counter or not self._last:
            return False
        return not self._style.total and not self._style.flag and signs.says_last(self._last.signs, self.rows)

    def starts_over(self, page: Page) -> bool:
        """Whether a first cursor of 0 proves to have meant the end, by leading to the first page again."""
        return self._sent_zero and self.pages == 1 and not page.is_void and page.fingerprint in self._contents

    def check_origin(self, page: Page, read: Callable[[Request], Page]) -> None:
        """A server that counts from 1 and takes 0 for 1 gives the first page's last row again on the second."""
        if self.pages == 1:
            self._first_ends = page.ends
        if self.pages != 2 or self._start or not (ends := self._first_ends) or not page.count:
            return
        # Rows may well be equal, so the proof is that offset 1 gives the same page as offset 0.
        if ends[0] != ends[1] == page.ends[0] and read(self._numbered(0, 1)).ends == ends:
            raise page.reply.failure(
                f"Page 2 starts with the last row of page 1, and `{self._counter}` gives the same rows for 0 and 1. "
                "If the server counts from 1, add `first: 1` to `paginate`."
            )

    def check_flag(self, page: Page, read: Callable[[Request], Page]) -> None:
        """Look past a first page that is the last by a flag of an unknown name, which may mean the opposite."""
        style = self._style
        if self.pages > 1 or page.is_void or not page.request.repeatable or not style.flag or style.has_usual_flag:
            return
        if self._total is not None or self._read_more(page) is not False:
            return
        try:
            request = self._numbered(1, self.rows) if self._counter else self._pointed_to(page)
            beyond = request and read(request)
        except Transient:
            raise
        except Failure:  # As a server may answer past the end.
            return
        if beyond and beyond.count and beyond.fingerprint != page.fingerprint:
            given, opposite = ("more", "last") if style.more else ("last", "more")
            raise page.reply.failure(
                f"By `{given}: {style.flag}` the first page is the last, but the next one has rows. "
                f"If the flag means the opposite, write `{opposite}: {style.flag}`."
            )

    def expected(self) -> Iterator[Request]:
        """The coming requests, if the server goes on filling pages as it has. Only a total makes them known."""
        if self._counter and self._total and self._page_size:
            for ahead, rows in enumerate(range(self.rows, self._total, self._page_size)):
                yield self._numbered(self.pages + ahead, rows)

    def _numbered(self, pages: int, rows: int) -> Request:
        assert self._counter
        return self._base.setting(self._counter, self._start + (pages if self._style.page else rows))

    def _following(self, page: Page) -> Request | None:
        self._read_total(page)
        more = self._read_more(page)
        if self._counter:
            self._check_progress(page)
            return self._next_number(page, more)
        if self.pages > 1 and not page.count and page.is_json:
            self._check_is_no_excuse(page)
        following = None if more is False else self._pointed_to(page)
        self._has_pointed |= following is not None
        if following and not more and self._marks_the_end(page, following):
            following = None
        if following:
            self._check_progress(page)
        elif more:
            raise page.reply.failure(f"`{self._style.flag}` says that more follows, but not where. Check `paginate`.")
        return following

    def _check_is_no_excuse(self, page: Page) -> None:
        if (message := lone_message(page.reply.head)) and not says_no_rows(message):
            raise page.reply.failure(f"Page {self.pages - 1} led here, but the reply is only a message, and no page.")

    def _marks_the_end(self, page: Page, following: Request) -> bool:
        """Some last pages have a cursor all the same: 0, or on an empty page the one that led there."""
        is_zero = bool(self._style.cursor and str(_value(page, self._style.cursor)) == "0")
        stays = not page.count and _identity(following) == _identity(page.request)
        if not (is_zero or stays) or signs.more_flag(page.signs) or signs.greater_total(page.signs, self.rows):
            return False
        if self.rows < (self._total or 0):
            return False
        # As the first cursor, 0 may be a row's id, so it is tried.
        self._sent_zero = self.pages == 1 and _identity(following) not in self._asked
        return not self._sent_zero

    def _next_number(self, page: Page, more: bool | None) -> Request | None:
        if self.pages == 1 and self._style.page and self._style.first is None and _has_earlier_page(page):
            raise page.reply.failure("Page 1 has a page before it. If pages count from 0, add `first: 0`, else 1.")
        if more is None and self._total is None:
            more = page.count > 0
        elif more is None and self._total is not None:
            # An empty page can lie among full ones, but only as far as the total reaches.
            within = self._style.page and self.pages * (self._page_size or self._style.size or 1) < self._total
            more = self.rows < self._total and bool(page.count or within)
        if more and self._style.offset and not page.count:
            raise Transient(page.reply.explain(f"The page is empty, yet `{self._style.flag}` says that more follows."))
        return self._numbered(self.pages, self.rows) if more else None

    def _pointed_to(self, page: Page) -> Request | None:
        style, reply = self._style, page.reply
        spot = style.cursor or style.next_url
        pointer = _value(page, spot) if spot else reply.link("next")
        if style.next_url and isinstance(pointer, list):
            with suppress(msgspec.ValidationError):
                pointer = signs.next_link(pointer)
        if pointer is None or pointer is False or pointer == "":
            return None
        if style.param and (not isinstance(pointer, list | dict) or page.request.json is not None):
            return self._base.setting(style.param, pointer)
        if not isinstance(pointer, str):
            kind = "a cursor" if style.cursor else "a URL"
            raise reply.failure(f"`{spot}` is not {kind}. Give the whole path to it, and check `paginate`.")
        return moved(page.request, follow(reply.url, pointer), reply)

    def _read_total(self, page: Page) -> None:
        if not (spot := self._style.total) or ((value := _value(page, spot)) is None and self.pages > 1):
            return
        # `0-99/250` is how a Content-Range header gives it.
        if not (match := re.fullmatch(r"(?:.*/)?([0-9]{1,18})", str(value))):
            raise page.reply.failure(f"There is no count at `{spot}`. Check `total`.")
        if self._total is None:
            self._total = int(match[1])
        elif int(match[1]) not in (self._total, 0, self._total - self.rows + page.count):
            raise _total_changed(page, self._total, int(match[1]))

    def _read_more(self, page: Page) -> bool | None:
        """Whether the page says that another follows. None if it does not say."""
        if not (spot := self._style.flag):
            return None
        value = _value(page, spot)
        if self._style.last:
            return None if value is None else not _is_last(page, spot, value)
        if value is None and self.pages == 1 and (found := signs.suggested_setting(page.signs, page.count)):
            raise page.reply.failure(
                f"There is nothing at `{spot}`, but `{found[0].path}` tells of more. Check `more`."
            )
        if value is None:
            return None
        return value.lower() not in ("false", "no", "0", "") if isinstance(value, str) else bool(value)

    def _check_progress(self, page: Page) -> None:
        fingerprint = page.fingerprint if page.count else None
        repeated = fingerprint in self._contents
        if repeated and self._counter:
            raise page.reply.failure(
                f"Page {self.pages} holds the same rows as an earlier one, so the server ignores `{self._counter}`. "
                "Check that parameter's name. If the server repeats its last page, add `total`, `more` or `last`."
                + " If it counts from 1, set `first: 1`."
                * (self.pages == 2 and not self._start)
            )
        self._idle = self._idle + 1 if repeated or fingerprint is None else 0
        if self._idle >= MOST_IDLE_PAGES:
            raise page.reply.failure(f"{MOST_IDLE_PAGES:,} pages in a row brought no new rows. Check `paginate`.")
        if fingerprint is not None:
            self._contents.add(fingerprint)

    def _check_end(self, page: Page) -> None:
        reply, style = page.reply, self._style
        if self._total is not None and self.rows != self._total:
            raise reply.failure(
                f"The total at `{style.total}` is {self._total:,}, but the pages held {self.rows:,} rows. "
                "Check `paginate`. If the server caps a search, use shorter windows."
                + f" If it does not count from {self._start}, set `first`."
                * bool(self._counter)
            )
        if page.is_void and reply.status >= 300 and self.pages > 1 and not self._counter:
            raise reply.failure(f"Page {self.pages - 1} led here, so the status {reply.status} cannot mean the end.")
        if page.is_void or self._total is not None or (style.flag and _value(page, style.flag) is not None):
            return
        self._check_signs(page)

    def _check_signs(self, page: Page) -> None:
        reply, style = page.reply, self._style
        if self._config.paginate is None and self.pages == 1:
            must_be_all = page.is_list and not self._config.allow_partial
            if found := signs.suggested_setting(page.signs, page.count if must_be_all else None):
                raise reply.failure(
                    f"The reply is only the first page, going by `{found[0].path}`. Set `paginate: {found[1]}`, "
                    "or `paginate: none` if one page is all you want."
                )
            return
        # A cursor that was never there may be misspelt. One that has worked is trusted when it ends.
        unproven = self.pages == 1 and not self._counter and not self._has_pointed
        sign = signs.more_flag(page.signs) or (signs.next_pointer(page.signs) if unproven else None)
        if sign or (unproven and reply.link("next") and (style.cursor or style.next_url)):
            where = f"`{sign.path}`" if sign else "the Link header"
            raise reply.failure(f"The pages end here, but {where} tells of more. Check `paginate`.")

    def _check_is_finished(self, page: Page) -> None:
        if not self._config.allow_partial and not page.is_void and (sign := unfinished_sign(page.signs)):
            raise Transient(page.reply.explain(f"The reply is incomplete, going by `{sign.path}`. {_ASK_FOR_LESS}"))

    def _check_is_whole(self, page: Page) -> None:
        """After the last page. Many servers cap a search, and then end its pages as if that were all."""
        if self._config.allow_partial or self._total is not None:
            return
        if sign := cut_sign(page.signs):
            raise page.reply.failure(
                f"The rows are cut off, going by `{sign.path}`. If there are further pages, check `paginate`. "
                + _ASK_FOR_LESS
            )
        if not (first := signs.greater_total(self._first_signs, self.rows)):
            return
        latest = next((sign for sign in page.signs if sign.path == first.path and sign.number), first)
        if signs.greater_total([latest], self.rows):
            raise page.reply.failure(
                f"The pages end after {counted(self.rows, 'row')}, but `{latest.path}` is {latest.number:,}. "
                f"Check `paginate`. {_ASK_FOR_LESS}"
            )
        # A row that is deleted meanwhile shifts the later ones past a page number or offset, though not past a cursor.
        if self._counter:
            raise _total_changed(page, first.number, latest.number)


def _total_changed(page: Page, old: int | None, new: int | None) -> Transient:
    changed = f"The total changed from {old:,} to {new:,} while the pages were read"
    return Transient(page.reply.explain(f"{changed}, so rows may have moved between them. Run again."))


def _is_last(page: Page, spot: Spot, value: object) -> bool:
    if (word := str(value).lower()) not in ("true", "yes", "1", "false", "no", "0", ""):
        raise page.reply.failure(f"`{spot}` is neither true nor false, so it cannot mark the last page. Check `last`.")
    return word in ("true", "yes", "1")


def _has_earlier_page(page: Page) -> bool:
    return bool(signs.earlier_page(page.signs) or page.reply.link("prev"))


def _value(page: Page, spot: Spot) -> Any:
    if spot.part != "header" and page.is_xml:
        return next((msgspec.json.decode(sign.value) for sign in page.signs if sign.path == spot.name), None)
    if spot.part != "header" and not page.is_json:
        raise page.reply.failure(
            f"`{spot}` can be read only from JSON, or plain XML of up to 16 MB. Use `header:NAME` or the Link header."
        )
    try:
        value = page.reply.at(spot)
    except MissingPath:
        return None
    return None if spot.part == "header" and value == "null" else value


def _identity(request: Request) -> int:
    return hash((request.url, request.body, *request.headers.values()))
