"""Recognising an error message that stands in place of the data, in a file or in a reply with a status of success.

A document is an error if one of its fields says so, and none of the others could be data.
"""

import codecs
import csv
import re
from collections.abc import Collection

import msgspec

from tidebook.config.formats import Format
from tidebook.errors import Failure
from tidebook.formats.envelope_fields import EnvelopeField, plain_name, text_field
from tidebook.formats.input import Input
from tidebook.formats.json_path import Node

LONGEST_ERROR = 32_000
"""In bytes, with room for a stack trace."""

_MESSAGE = re.compile(r"(status)?(message|msg)|details?")
_REMARK = re.compile(rf"{_MESSAGE.pattern}|note|information|reason")
_ERROR = re.compile(r"(odata)?errors?(code|messages?|msg|description|summary)?|err(code|msg|no)?|fault(string)?")
_STATUS = re.compile(r"(http|response)?(status|code|statuscode)|cod|stat|result|type|object")
_ENVELOPE = re.compile(
    rf"{_ERROR.pattern}|{_REMARK.pattern}|{_STATUS.pattern}|ok|success(ful)?|title|description|hint|warnings?|category"
    r"|(error|fault)(ur[il]|id|link|type|name|causes|details?|class|codes)|exception|(stack)?trace|stack|extensions"
    r"|(request|trace|correlation|tracking|activity|log)id|doc(s|umentation)?url|moreinfo|help(url)?|instance|path"
    r"|timestamp|retryafter|needed|provided|(response)?meta(data)?|apiversion|jsonrpc"
)
"""The fields that errors have."""
_ALSO_OF_RECORDS = ("timestamp", "title", "description", "type", "category", "path")
_ALL_WELL = re.compile(rb'"?(0+|20[04])"?|"no errors?"', re.IGNORECASE)
_TURNED_AWAY = re.compile(
    rb"(limit|quota)\b.*(exceed|reach|exhaust)|exceeded.*(limit|quota)|rate.limit|too many requests|throttled"
    rb"|unauthori[sz]ed|forbidden|(access|permission) denied|(invalid|expired|bad) (\w+ )?(token|key|credentials)"
    rb"|(token|session) (is |has )?(invalid|expired)|server error|(service|temporarily) unavailable|try again"
    rb"|bad gateway|gateway time.?out",
    re.IGNORECASE,
)
_WENT_WRONG = re.compile(
    rb'not found|bad request|not authori[sz]ed|authenticat|timed out|went wrong|unavailable|^"(invalid|error)\b'
    rb"|error occurred",
    re.IGNORECASE,
)
"""Beside an empty list these may only explain it, so they count where the message stands alone."""
_NO_DATA = re.compile(rb'null|""|\[\s*\]|\{(\s*"\w+"\s*:\s*null\s*,?)*\s*\}')
"""An object of nulls is how GraphQL answers a mutation that failed."""
_NO_ROWS = re.compile(rb"\bno (more|\w+ found|results|records|data|items)|nothing|empty|end of", re.IGNORECASE)
_ERROR_LINE = re.compile(
    rb"(HTTP\S* )?[45][0-9][0-9]\b[ :-]+[a-z]|(\w+: )?(fatal )?error( code)?( [0-9]+|:)|fatal:|[\w.]+(error|exception):"
    rb"|traceback \(|exception in |ORA-[0-9]+:|<(h1|head|body|title|br|p|pre|div)\b",
    re.IGNORECASE,
)
_SEPARATED = re.compile(rb"[,;|]\S|\t")
"""In prose, a space follows."""
_XML_ERROR = re.compile(
    rb"(?:<\?xml[^>]*>\s*)?(?:<(?:[\w-]+:)?Envelope\b.*?Body[^>]*>\s*)?"
    rb"<(?:[\w-]+:)?(error(?:response)?|fault|(?:service)?exceptionreport)[\s>]",
    re.IGNORECASE | re.DOTALL,
)


def find_error_field(signs: list[EnvelopeField], *, rows: int) -> EnvelopeField | None:
    """The field round the records that reports an error.

    Beside records only a list of `errors` counts: GraphQL reports with one that the records are incomplete.
    """
    signs = [sign for sign in signs if re.fullmatch(r"(?i)[^.]*|(status|meta|odata)\..*", sign.path)]
    if rows:
        return next((s for s in signs if s.name == "errors" and s.value.startswith(b"[") and not s.is_nothing), None)
    is_just_empty = any(says_no_rows(sign) for sign in signs if sign.is_text)
    for sign in signs:
        if _names_an_error(sign) and (sign.name in ("error", "errors") or not is_just_empty):
            return sign
        if says_failed(sign) or (_REMARK.fullmatch(sign.name) and sign.is_text and _TURNED_AWAY.search(sign.value)):
            return sign
    return None


def _names_an_error(sign: EnvelopeField) -> bool:
    return bool(_ERROR.fullmatch(sign.name)) and not sign.is_nothing and not _ALL_WELL.fullmatch(sign.value)


def says_failed(sign: EnvelopeField) -> bool:
    """As `ok: false` and `status: error` do."""
    if sign.name in ("ok", "success", "successful", "issuccess", "issuccessful"):
        return sign.value == b"false"
    return bool(_STATUS.fullmatch(sign.name)) and sign.value.lower() == b'"error"'


def says_no_rows(message: EnvelopeField) -> bool:
    return bool(_NO_ROWS.search(message.value))


def refuse_error_document(source: Input, head: bytes, format: Format) -> None:
    """Refuse a file that holds only an error message, as a failed download leaves it."""
    if len(head) > LONGEST_ERROR:
        return
    reading, declared = source.reading, source.context.load.columns
    text = head.decode(reading.encoding, errors="replace").encode()
    if format in ("csv", "tsv") and not reading.names:
        is_prose = _only_an_error_as_csv(text, declared, source.known)
    else:
        is_prose = not declared and _only_an_error_as_row(text)
    if (sign := detect_error_document(text, reading.records, declared)) or is_prose:
        way_out = f"set `records: {sign.path}`" if sign and format == "xml" else "declare its fields in `columns`"
        shown = " ".join(source.context.scope.secrets.mask(text.decode()).split())[:200]
        raise Failure(
            f"{source.name} may be an error message in place of the data: {shown}\n"
            f"Get it again. If it is data, {way_out}."
        )


def detect_error_document(
    content: bytes, records: str | None = None, declared: Collection[str] = ()
) -> EnvelopeField | None:
    """The field that shows a JSON or XML document to be an error and nothing else.

    It is data if `records` names that field, or if the job has `declared` columns like its fields.
    """
    if xml := _XML_ERROR.match(_trimmed(content)):
        fields = [text_field(xml[1].decode(), "error", "XML")]
    else:
        fields = _json_fields(content)
    sign = _telling_field(fields, declared)
    return None if sign and records and sign.path == re.split("[./]", records.strip("./"))[0] else sign


def _only_an_error_as_csv(content: bytes, declared: Collection[str], known: Collection[str]) -> bool:
    """Likewise for prose, which would pass for a header, and for a header with one row."""
    lines = _trimmed(content).splitlines()
    if not lines:
        return False
    top = [line.decode() for line in lines[:2]]
    names, *rows = csv.reader(top, delimiter=max(",;\t|", key=top[0].count))
    if len(lines) == 2 and rows:
        fields = [text_field(name, name, cell) for name, cell in zip(names, rows[0], strict=False)]
        if _telling_field(fields, declared):
            return True
    if names[0].lower() in map(str.lower, (*declared, *known)):
        return False
    text, is_prose = names[0].encode(), sum(bool(_SEPARATED.search(line)) for line in lines) * 2 < len(lines)
    if len(lines) > 1:
        return is_prose and bool(_ERROR_LINE.match(text))
    is_sentence = any(len(name.split()) > 2 for name in names) or _WENT_WRONG.search(b'"%b ' % text)
    return bool(
        _ERROR_LINE.match(text) or (b"_" not in text and _TURNED_AWAY.search(text)) or (is_prose and is_sentence)
    )


def _only_an_error_as_row(content: bytes) -> bool:
    """Likewise for one line of prose in a file with no header."""
    text = _trimmed(content).strip(b'"')
    is_prose = re.fullmatch(rb"([45][0-9][0-9]:? )?[A-Za-z]\S*( \S+)*", text) and not _SEPARATED.search(text)
    is_complaint = _TURNED_AWAY.search(text) or _WENT_WRONG.search(b'"' + text)
    return bool(is_prose and (is_complaint or (text[:1].isalpha() and _ERROR_LINE.match(text))))


def lone_message(content: bytes) -> EnvelopeField | None:
    """The text of a JSON object that holds nothing else, and does not say that all went well."""
    fields = _json_fields(content)
    if any(sign.name in _ALSO_OF_RECORDS or not _is_no_data(sign) or _says_all_well(sign) for sign in fields):
        return None
    return next((sign for sign in fields if _MESSAGE.fullmatch(sign.name) and sign.is_text), None)


def _telling_field(fields: list[EnvelopeField], declared: Collection[str]) -> EnvelopeField | None:
    if not all(map(_is_no_data, fields)):
        return None
    # A number under `error` or `errors` is a measurement, unless a message comes with it.
    has_text = any(sign.is_text and (_REMARK.fullmatch(sign.name) or _ERROR.fullmatch(sign.name)) for sign in fields)
    telling = [s for s in fields if has_text or s.name not in ("error", "errors", "err") or not _is_number(s)]
    if not (sign := find_error_field(telling, rows=0) or _explained_failure(fields)):
        return None
    names, columns = {plain_name(field.path) for field in fields}, set(map(plain_name, declared))
    return None if names <= columns or (plain_name(sign.path) in columns and columns <= names) else sign


def _explained_failure(fields: list[EnvelopeField]) -> EnvelopeField | None:
    """A status such as 404 or `failed` with a message, or a message such as "Not found"."""
    texts = [sign for sign in fields if sign.is_text]
    if any(map(_says_all_well, fields)) or any(map(says_no_rows, texts)):
        return None
    statuses = [sign for sign in fields if _STATUS.fullmatch(sign.name)]
    failed = any(400 <= (s.number or 0) < 600 or re.fullmatch(rb'(?i)"fail(ed|ure)?"', s.value) for s in statuses)
    for sign in texts:
        is_message = bool(_MESSAGE.fullmatch(sign.name))
        is_complaint = bool(_WENT_WRONG.search(sign.value) or _TURNED_AWAY.search(sign.value))
        if is_message + is_complaint + failed >= 2:
            return sign
    return None


def _is_no_data(sign: EnvelopeField) -> bool:
    holds_data = sign.name in ("result", "object") and sign.value[:1] in b"[{"
    return bool(_NO_DATA.fullmatch(sign.value) or (_ENVELOPE.fullmatch(sign.name) and not holds_data))


def _says_all_well(sign: EnvelopeField) -> bool:
    return not _ERROR.fullmatch(sign.name) and bool(re.fullmatch(rb'(?i)true|"ok"|"success"', sign.value))


def _is_number(sign: EnvelopeField) -> bool:
    return bool(re.fullmatch(rb'"?-?[0-9.]+([eE][-+]?[0-9]+)?"?', sign.value))


def _trimmed(content: bytes) -> bytes:
    """Empty if it is too long to be an error."""
    return content.removeprefix(codecs.BOM_UTF8).strip() if len(content) <= LONGEST_ERROR else b""


def _json_fields(content: bytes) -> list[EnvelopeField]:
    """Those of an object. Salesforce and Google also put an error in a list, where only a code or object counts."""
    try:
        outer = Node(_trimmed(content)).members
        members = outer[0].members if isinstance(outer, list) and len(outer) == 1 else outer
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return []
    if not isinstance(members, dict):
        return []
    fields = [EnvelopeField(name, plain_name(name), value.start(200)) for name, value in members.items()]
    is_coded = any(sign.name == "errorcode" or (sign.name, sign.value[:1]) == ("error", b"{") for sign in fields)
    return fields if is_coded or members is outer else []
