"""Signs that a reply is an error, although its status says that all went well."""

import re

import msgspec

from tidebook.connectors.http.messages import Reply
from tidebook.connectors.http.signs import Sign, fields_of

_MESSAGE = re.compile(r"message|msg|details?")
_ERROR = re.compile(r"errors?(code|message|msg|description)?|err(code|msg|no)")
_ALL_WELL = re.compile(rb'"?(0+|20[04])"?|"no errors?"', re.IGNORECASE)
_ERROR_FIELDS = re.compile(
    rf"{_ERROR.pattern}|erroruri|{_MESSAGE.pattern}|code|status(code)?|ok|success|requestid|documentationurl"
)
_TURNED_AWAY = re.compile(
    rb"(limit|quota)\b.*(exceed|reach|exhaust)|exceeded.*(limit|quota)|rate.limited|too many requests|throttled"
    rb"|unauthori[sz]ed|forbidden|(access|permission) denied|(invalid|expired|bad) (\w+ )?(token|key|credentials)"
    rb"|(token|session) (is |has )?(invalid|expired)|server error|unavailable|try again",
    re.IGNORECASE,
)
_NO_DATA = re.compile(rb'null|\{(\s*"\w+"\s*:\s*null\s*,?)+\}')
"""The second is how GraphQL answers a mutation that failed."""
_NO_ROWS = re.compile(rb"\bno (more|\w+ found|results|records|data|items)|nothing|empty|end of", re.IGNORECASE)


def error_sign(signs: list[Sign], *, rows: int) -> Sign | None:
    """Beside records only a list of `errors` counts: GraphQL reports with one that the records are incomplete."""
    signs = [sign for sign in signs if "." not in sign.path or sign.path.lower().startswith(("status.", "meta."))]
    is_just_empty = any(says_no_rows(sign) for sign in signs if sign.value[:1] == b'"')
    for sign in signs:
        listed = sign.name == "errors" and sign.value.startswith(b"[")
        if sign.name in ("error", "errors") and not sign.is_nothing and (listed or not rows):
            return sign
        if _ERROR.fullmatch(sign.name) and not (
            rows or is_just_empty or sign.is_nothing or _ALL_WELL.fullmatch(sign.value)
        ):
            return sign
        if not rows and (sign.name, sign.value) in (("ok", b"false"), ("success", b"false"), ("status", b'"error"')):
            return sign
        if not rows and _MESSAGE.fullmatch(sign.name) and sign.value[:1] == b'"' and _TURNED_AWAY.search(sign.value):
            return sign
    return None


def is_only_an_error(reply: Reply) -> bool:
    """Whether a reply that would pass for a record, or for a CSV header, is an error and nothing else."""
    return error_sign(_status_fields(reply), rows=0) is not None


def lone_message(reply: Reply) -> Sign | None:
    """The text of a reply that holds nothing else, and does not say that all went well."""
    fields = _status_fields(reply)
    if any(re.fullmatch(rb'true|"ok"|"success"', sign.value, re.IGNORECASE) for sign in fields):
        return None
    return next((sign for sign in fields if _MESSAGE.fullmatch(sign.name) and sign.value[:1] == b'"'), None)


def says_no_rows(message: Sign) -> bool:
    return bool(_NO_ROWS.search(message.value))


def _status_fields(reply: Reply) -> list[Sign]:
    """All its fields, if none of them can be data."""
    if reply.size > 10_000:
        return []
    try:
        signs = list(fields_of(reply.document, "", None, 1))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return []
    others = [sign for sign in signs if not _ERROR_FIELDS.fullmatch(sign.name) and not _NO_DATA.fullmatch(sign.value)]
    return [] if others else signs
