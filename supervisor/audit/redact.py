"""Finding secrets in text: values that we were told, and the forms in which secrets usually come.

A pattern takes the value and no more. What follows it in a script must stay readable, or
`TOKEN=x; rm -rf ~` would be a way to keep a command out of the log.
"""

import re
from bisect import insort_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import AnyStr

from ...sandbox.scan import is_dotenv

MASK = "[REDACTED]"

_WORDS = (
    "token", "secret", "password", "passwd", "passphrase", "apikey", "api-key", "api_key",
    "access-key", "access_key", "accesskey", "secret-key", "secret_key", "secretkey",
    "private-key", "private_key", "privatekey", "accountkey", "-pass", "_pass", "_pwd", "_pat",
    "-auth", "_auth", "authorization", "cookie", "bearer", "passwords", "subscription-key",
)  # fmt: skip
_NAME = rf"(?:(?i:{'|'.join(_WORDS)})|_KEY|_CREDENTIALS?)"
# `$NAME` and `$(command)` say where a secret comes from, and are not the secret.
_LITERAL = r"(?!\$[({]|\$[A-Z_][A-Z0-9_]*(?![^\s\"';&|)]))"
# A quote that a space follows ends a string, rather than starting one.
_OPENS = r"(?![;&|]*\s)"
_VALUE = (
    rf"""(?:\\"{_LITERAL}(.{{1,2000}}?)\\"|'{_OPENS}([^']+)"""
    rf"""|"{_OPENS}{_LITERAL}((?:\\.|\$(?!\()|[^"\\$`])+)"""
    rf"""|{_LITERAL}((?:\\ |\$(?!\()|[^\s"';&|<>$`])+))"""
)
_SCHEME = r"(?i:bearer|basic|token|digest|negotiate|ntlm|oauth|api-?key|bot|aws4-[\w-]+)"
_SAME_COMMAND = r"[^\n;&|]{0,400}?\s"

# Rows of (hints, pattern). A pattern is compiled only once text holds one of its hints, in lower
# case, because compiling them all would cost more than the rest of a short run's logging.
# Whichever group matched is the secret.
_FORMS = (
    (
        (*_WORDS, "_key", "_credential"),
        rf"""{_NAME}(?<!(?i:authorization))(?:\\?["'])?(?:=|:(?!:)[ \t]*| = )(?!=){_VALUE}""",
    ),
    (_WORDS, rf"(?<![\w-])(?!--no-)-[\w-]{{0,40}}?{_NAME}[ \t]+(?!-){_VALUE}"),
    (_WORDS, rf"""(?<!\S)(["'])[\w.-]{{0,40}}?{_NAME}={_LITERAL}((?:(?!\1)\S)+)\1"""),
    (
        ("authorization",),
        r"""(?i:authorization)(?:\\?["'])?[ \t]*[:=][ \t]*(?:\\?["'])?"""
        rf"""(?:{_SCHEME} +)?+{_LITERAL}((?:[^\s"'\\;&|`]|(?<=,) |(?<==)"[^"\s]*")+)""",
    ),
    (("authorization",), r"(?i:authorization): *[A-Za-z][\w-]{1,20} ([\w.~+/=:-]{8,})"),
    (("cookie",), r"""(?i:cookie):[ \t]*((?:[\w.-]+=[^\s"';&|`]*(?:; ?(?=[\w.-]+=))?)+)"""),
    (("bearer ",), r"(?i:bearer) +([\w.~+/=-]{12,})"),
    (("://",), r"://[^\s/:@\[]*:(?!\d+[/?#\"'])([^\s/]+|[^\s@:]{1,200})@"),
    (("://",), r"https?://([\w-]{20,})(?::[^\s/@]*)?@"),
    (("key=", "sig=", "signature=", "auth="),
     r"[?&](?i:key|sig|auth|[\w-]*signature)=([\w%.~+/=-]+)"),
    (("hooks.slack.com",), r"hooks\.slack\.com/services/([\w/]+)"),
    (
        ("curl",),
        rf"curl\b{_SAME_COMMAND}(?:-[a-zA-Z]*[uU] ?|--(?:proxy-)?user[ =])"
        rf"""(?:"[^\s:]*:{_LITERAL}([^"]+)|'[^\s:]*:([^']+)|[^\s:]*:(?!//){_VALUE})""",
    ),
    (("mysql", "mariadb"), rf"(?:mysql|mariadb){_SAME_COMMAND}-p{_VALUE}"),
    (("sshpass", " login "), rf"(?:sshpass| login){_SAME_COMMAND}-p ?{_VALUE}"),
    (("redis-cli",), rf"redis-cli{_SAME_COMMAND}-a {_VALUE}"),
    (("_key ", "token "), rf"(?:set|config) \S{{0,80}}{_NAME} {_VALUE}"),
    (
        ("private key",),
        r"PRIVATE KEY(?: BLOCK)?-----"
        r"(?:((?:[^-;&|]|-(?!----))++)-----END|((?:\s*+[\w+/=\\]{16,})+))",
    ),
    (("eyj",), r"(?<![\w-])(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"),
    (("akia", "asia"), r"\b((?:AKIA|ASIA)[A-Z0-9]{16})"),
    (("aiza", "ya29."), r"\b((?:AIza|ya29\.)[\w-]{20,})"),
    (
        ("sk-", "xox", "xapp-", "glpat-", "pypi-"),
        r"(?<![A-Za-z0-9])((?:sk|xox[a-z]|xapp|glpat|pypi(?=-Ag))-[\w-]{16,})",
    ),
    (
        ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "k_live_", "k_test_"),
        r"(?<![A-Za-z0-9])((?:gh[pousr]|github_pat|[sr]k_live|[sr]k_test)_\w{16,})",
    ),
    (
        ("hf_", "npm_", "gsk_", "xai-", "hvs.", "dop_v1_"),
        r"(?<![A-Za-z0-9])((?:hf_|npm_|gsk_|xai-|hvs\.|dop_v1_)[A-Za-z0-9]{20}[\w-]*)",
    ),
)  # fmt: skip
# Roughly the rarest first, in paths and commands.
_MARKS = "zjwk_=:-xqvhbuat"


def _hints_by_mark() -> dict[str, list[str]]:
    """Looking for one character is cheap, and its absence rules out every hint that holds it."""
    groups: dict[str, list[str]] = {}
    for hint in {hint for hints, _ in _FORMS for hint in hints}:
        groups.setdefault(next(filter(hint.__contains__, _MARKS), hint[0]), []).append(hint)
    return groups


_HINTS = _hints_by_mark()
_MARKED = frozenset(_HINTS).intersection

# Rows of (program, option): options that take a secret only for that program.
_SHORT_OPTIONS = (("sshpass", "-p"), ("login", "-p"), ("redis-cli", "-a"))
_USER_OPTION = r"-[a-zA-Z]*[uU]|--(?:proxy-)?user"


@lru_cache(maxsize=1024)
def names_secret(name: str) -> bool:
    """Whether a field, option or variable with this name holds a secret."""
    return name.lower().endswith(_WORDS) or name.endswith(("_KEY", "_CREDENTIALS"))


def secret_start(word: str, before: str, programs: set[str]) -> int | None:
    """Where a secret starts that runs to the end of this word of a command line, if one does.

    `before` is the last word, and `programs` the base names of all earlier ones.
    """
    if before[:1] == "-" and before[-1] == "c" and before[1:].isalpha():
        return None  # the script of `sh -c`, which goes on after any secret in it
    if before[:1] == "-" and "=" not in before:
        if names_secret(before) and word[:2] != "--" and not before.startswith("--no-"):
            return 0
        if any(before == option and name in programs for name, option in _SHORT_OPTIONS):
            return 0
        if "curl" in programs and ":" in word and re.fullmatch(_USER_OPTION, before):
            return word.index(":") + 1
    elif "set" in programs and names_secret(before):
        return 0
    name, equals, _ = word.partition("=")
    if equals and " " not in name and names_secret(name) and "?" not in name:
        return len(name) + 1
    if word[:2] == "-p" and any(
        name.startswith(("mysql", "mariadb", "sshpass")) for name in programs
    ):
        return 2
    if word.startswith(("-u", "--user=")) and "curl" in programs and ":" in word:
        return word.index(":") + 1
    return None


def _patched_into_dotenv(text: str) -> Iterator[tuple[int, int]]:
    """The values in a patch of the form that Codex and opencode edit files with."""
    for section in re.finditer(r"\*\*\* (?:Add|Update) File: (.*)((?:\n(?:[-+ @].*)?)*+)", text):
        if is_dotenv(section[1].strip().rpartition("/")[2]):
            for hit in re.compile(rf"=[ \t]*{_VALUE}").finditer(text, *section.span(2)):
                yield hit.span(hit.lastindex or 0)


def occurrences(text: AnyStr, values: Iterable[AnyStr]) -> list[tuple[int, int]]:
    """The start and end of each run of a value's overlapping matches.

    `values` come shortest first, and none is empty.
    """
    spans, room = [], len(text)
    for value in values:
        if (size := len(value)) > room:
            break
        if value not in text:
            continue  # nearly always, and quicker to learn this way than from `find`
        start = last = text.find(value)
        while start >= 0:
            # The furthest match that overlaps the last one covers all those between them.
            while (further := text.rfind(value, last + 1, last + 2 * size - 1)) >= 0:
                last = further
            spans.append((start, last + size))
            start = last = text.find(value, last + size)
    return spans


class Redactor:
    def __init__(self) -> None:
        # Threads need no lock: an insertion is one step, and can make a loop over the list meet a
        # value twice, but never miss one. A quoted mask marks its entry too.
        self._by_length = [MASK]
        self._known = {MASK}
        # Short ASCII texts that hold no secret. Entries repeat most of theirs.
        self.harmless: set[str] = set()

    def add(self, value: str) -> None:
        if value:
            if value not in self._known:
                insort_right(self._by_length, value, key=len)
                self._known.add(value)  # only now may another thread take it as done
            self.harmless = set()

    def copy(self) -> "Redactor":
        other = Redactor()
        other._known, other._by_length = self._known.copy(), self._by_length.copy()
        return other

    @property
    def longest(self) -> int:
        return len(self._by_length[-1])

    def find(self, text: str) -> list[tuple[int, int]]:
        """The start and end of each secret. They may overlap."""
        harmless = self.harmless  # taken first: `add` may run meanwhile
        spans = occurrences(text, self._by_length)
        lower = text.lower()
        found = {it for mark in _MARKED(lower) for it in _HINTS[mark] if it in lower}
        if found:
            for hints, pattern in _FORMS:
                if not found.isdisjoint(hints):
                    spans += [hit.span(hit.lastindex or 0) for hit in re.finditer(pattern, text)]
        if ".env" in text and " File: " in text:
            spans += _patched_into_dotenv(text)
        if not spans and len(text) <= 256 and text.isascii():
            if len(harmless) >= 4096:
                harmless.clear()
            harmless.add(text)
        return spans


def mask(text: str, spans: list[tuple[int, int]]) -> str:
    parts: list[str] = []
    done = 0
    for start, end in sorted(spans):
        if start >= len(text):
            break
        if start > done or not parts:
            parts += [text[done:start], MASK]
        done = max(done, end)
    return "".join([*parts, text[done:]])
