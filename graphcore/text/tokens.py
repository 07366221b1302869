"""The words of the text form: how names are quoted, and how text is cut into tokens."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from graphpool.graphcore.errors import GraphError, InputError
from graphpool.graphcore.limits import MAX_NESTING, nested_too_deeply

Item = TypeVar("Item")

WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_.:]*")
BARE_LABEL = re.compile(r"[A-Za-z0-9_.:/-]+")
_STRING = r'"(?:[^"\\\r\n]|\\.)*+"'
_TOKEN = re.compile(
    rf"""
    (?:[\s;]|\#[^\r\n]*)*+
    (?: (?P<value>%(?:{BARE_LABEL.pattern}|{_STRING})(?:~[0-9]+)?)
      | (?P<node>@{BARE_LABEL.pattern})
      | (?P<recipe>\${BARE_LABEL.pattern})
      | (?P<string>{_STRING})
      | (?P<bytes>b{_STRING})
      | (?P<float>-?(?:[0-9]+(?:\.[0-9]*(?:[eE][-+]?[0-9]+)?|[eE][-+]?[0-9]+)f?)|-inf\b)
      | (?P<integer>-?[0-9]+)
      | (?P<word>{WORD.pattern})
      | (?P<unclosed>"[^\r\n]*)
      | (?P<mark>.)
      | (?P<end>\Z)
    )""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|.)")
_ESCAPED = {'"': '"', "\\": "\\", "n": "\n", "r": "\r", "t": "\t"}
_LINE_BREAK = re.compile(r"\r\n?|\n")


def quote(text: str) -> str:
    """In double quotes, with all that a terminal would not show as itself escaped."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    if not escaped.isprintable():
        escaped = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in escaped)
    return f'"{escaped}"'


def quote_bytes(data: bytes) -> str:
    return "b" + quote(data.decode("latin-1")).encode("ascii", "backslashreplace").decode()


def show_name(name: str) -> str:
    return name if WORD.fullmatch(name) else quote(name)


class Token(NamedTuple):
    kind: str
    text: str
    offset: int


class Tokens:
    """A cursor over the tokens of a text. Line breaks, comments and `;` only separate them."""

    def __init__(self, text: str) -> None:
        self._text = text.removeprefix("\ufeff")
        self._matches = _TOKEN.finditer(self._text)
        self._ahead: list[Token] = []
        self._depths: dict[str, int] = {}
        self.next = self._cut()

    def error(self, problem: str, token: Token | None = None) -> InputError:
        """An error at `token`, or else at the next one."""
        lines = _LINE_BREAK.split(self._text[: (token or self.next).offset])
        return InputError(f"line {len(lines)}, column {len(lines[-1]) + 1}: {problem}")

    def unexpected(self, wanted: str) -> InputError:
        if self.next.kind == "unclosed":
            return self.error("this string is not closed on its line")
        found = repr(self.next.text[:40]) if self.next.text else "the end of the text"
        return self.error(f"expected {wanted}, found {found}")

    @contextmanager
    def located(self, token: Token) -> Iterator[None]:
        """Give the place of `token` to an edit that the IR refuses."""
        try:
            yield
        except GraphError as error:
            raise self.error(str(error), token) from error

    @contextmanager
    def nested(self, what: str) -> Iterator[None]:
        """Count one more level of `what`, so that no text can exhaust the call stack."""
        depth = self._depths.get(what, 0)
        if depth == MAX_NESTING:
            raise self.error(nested_too_deeply(what))
        self._depths[what] = depth + 1
        yield
        self._depths[what] = depth

    def advance(self) -> Token:
        token = self.next
        if token.kind != "end":
            self.next = self._ahead.pop(0) if self._ahead else self._cut()
        return token

    def accept(self, text: str) -> bool:
        """Step over the next token if it is `text`."""
        return self.next.text == text and bool(self.advance())

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.unexpected(repr(text))

    def take(self, kind: str, wanted: str) -> Token:
        if self.next.kind != kind:
            raise self.unexpected(wanted)
        return self.advance()

    def peek(self, distance: int) -> Token:
        while len(self._ahead) < distance:
            self._ahead.append(self._cut())
        return self._ahead[distance - 1] if distance else self.next

    def _cut(self) -> Token:
        match = next(self._matches, None)
        if match is None or (kind := match.lastgroup) is None:
            return Token("end", "", len(self._text))
        return Token(kind, match[kind], match.start(kind))

    def at(self, *texts: str) -> bool:
        """Whether these tokens come next."""
        return all(self.peek(distance).text == text for distance, text in enumerate(texts))

    def at_assignment(self) -> bool:
        """Whether a name and `=` come next."""
        return self.next.kind in ("word", "string") and self.peek(1).text == "="

    def series(self, read: Callable[[], Item]) -> list[Item]:
        """One or more items, between commas."""
        items = [read()]
        while self.accept(","):
            items.append(read())
        return items

    def enclosed(self, brackets: str, read: Callable[[], Item]) -> tuple[Item, ...]:
        """Any number of items within `brackets`, between commas. A last comma may follow."""
        opening, closing = brackets[0], brackets[1]
        self.expect(opening)
        items = []
        while not self.accept(closing):
            items.append(read())
            if not self.accept(",") and self.next.text != closing:
                raise self.unexpected(f"',' or {closing!r}")
        return tuple(items)

    def integer(self) -> int:
        token = self.take("integer", "an integer")
        if len(token.text) > 21 or not -(1 << 63) <= int(token.text) < 1 << 64:
            raise self.error("this integer does not fit in 64 bits", token)
        return int(token.text)

    def string(self) -> str:
        return self.unquote(self.take("string", "a string"))

    def name(self) -> str:
        """A word, or any name in quotes."""
        return self.string() if self.next.kind == "string" else self.take("word", "a name").text

    def unquote(self, token: Token) -> str:
        """What stands between the quotes in `token`."""

        def character(match: re.Match[str]) -> str:
            escape = match[1]
            if len(escape) == 1 and escape not in _ESCAPED:
                raise self.error(f"unknown escape {match[0]!r}", token)
            return _ESCAPED.get(escape) or chr(int(escape[1:], 16))

        return _ESCAPE.sub(
            character, token.text[token.text.index('"') + 1 : token.text.rindex('"')]
        )
