"""Each dialect's lexical rules, as one regular expression that splits code from literals and comments.

A match is a run of code and the one thing that ends it. The rules list what is known to be safe; anything
else is a *stop*, which swallows the rest of the text. So the second half of the pattern cannot fail, the run
is never backtracked into, and a rule that fails after a long scan does so once: the time is linear.
"""

import re
from typing import NamedTuple

from pooltrace.sql.dialects import Dialect

# What `split` gives for each match: the empty gap before it, then the groups of `compile_splitter`.
FIELDS_PER_MATCH = 8

_COMMENT_DEPTH = 8
_INERT = r"A-Za-z_ \t\n\r\f\v(),.;:=<>!*+?@&|^~{}\]"
_DOLLAR_TAG = r"\$(?:[^\W\d]\w*)?\$"
_NUMBER = r"[0-9][\w.]*(?:(?<=[eE])[+-][0-9][\w.]*)?(?![\w.$])"
_SHARED_CODE = (
    r"[0-9$](?<=[\w$].)[\w$]*",  # inside a name
    r"%(?:\(\w+\)[sbt]\b)?",
    r"\$[0-9]{1,5}(?![\w$]|\.[0-9])",
    r"[^\W\0-\x7f]",  # letters only: a typographic quote was probably meant to open a string
)
# In Shift JIS, GBK and Big5, a backslash after a high byte may be the second half of a character.
_BACKSLASH = r"\\(?!(?<=[^\0-\x7f]\\)\\*{quote})"


class _Rules(NamedTuple):
    inert: str  # characters that start nothing in this dialect
    code: tuple[str, ...]
    strings: tuple[str, ...]  # each without its closing quote; the first that applies is final
    comments: tuple[str, ...]
    dollar_quotes: bool = False


def _string(quote: str, escaped: str) -> str:
    backslash = _BACKSLASH.format(quote=quote)
    plain = rf"[^{quote}\\]*"
    return rf"{quote}{plain}(?:(?:{quote}{quote}|{backslash}{escaped}){plain})*"


def _string_in_any_mode(quote: str) -> str:
    """A string that ends at the same place whether or not backslashes escape."""
    return _string(quote, escaped=f"[^{quote}]")


def _quoted_name(quote: str) -> str:
    """A name, unless it looks like the SQL between two names of which one has lost a quote."""
    plain = rf"""[^{quote}'\0-\x08\ud800-\udfff]*"""
    return rf"{quote}{plain}(?:(?<=\w)'(?=\w){plain})?{quote}(?![\w'])"


def _block_comment(depth: int) -> str:
    """A comment that nests at most `depth` deep."""
    nested = f"|{_block_comment(depth - 1)}" if depth > 1 else ""
    return rf"/\*[^*/]*(?:(?:\*(?!/)|/(?!\*){nested})[^*/]*)*\*/"


# With backslash escapes this would be longer than the one character that ESCAPE allows.
_LIKE_ESCAPE = r"'(?<=(?i:ESCAPE) ')\\(?='(?!'))"
# MySQL reads these as code or skips them, by version; both ways must end at the same `*/`.
_CONDITIONAL = r"(?:[!+]|M!)"
_CONDITIONAL_COMMENT = (
    rf"""/\*{_CONDITIONAL}(?:[^*/'"`#-]|\*(?!/)|/(?!\*)|-(?!-)|'[^'*\\]*'|"[^"*\\]*"|`[^`*]*`)*\*/"""
)
_DOLLAR_NAME = rf"(?!{_DOLLAR_TAG})\$(?=[^\W\d])"

_RULES = {
    Dialect.POSTGRESQL: _Rules(
        inert=r"\[#",
        code=(_quoted_name('"'), r"-(?!-)", r"/(?!\*)"),
        strings=(
            _LIKE_ESCAPE,
            r"(?<=[eE])(?<![\w$%.].)" + _string("'", escaped="."),
            _string_in_any_mode("'"),
        ),
        comments=(r"--[^\n\r]*", _block_comment(_COMMENT_DEPTH)),
        dollar_quotes=True,
    ),
    Dialect.MYSQL: _Rules(
        inert=r"\[",
        code=(
            _quoted_name("`"),
            r"-(?!-(?:[\0- \x7f]|\Z))",
            r"/(?!\*)",
            # A name may start with digits, unless it reads as a number or the start of one.
            r"[0-9](?<![^\w`]\..)(?!(?<=0)[xXbB])[0-9_]*(?![eE](?![^\W\d]))[^\W\d_][\w$]*",
            _DOLLAR_NAME,
        ),
        strings=(_string_in_any_mode("'"), _string_in_any_mode('"')),
        comments=(r"(?:--|#)[^\n\0]*", _CONDITIONAL_COMMENT, rf"/\*(?!{_CONDITIONAL}).*?\*/"),
    ),
    Dialect.OTHER: _Rules(
        inert="",
        code=(
            # Double quotes may hold a string, except as part of a dotted name.
            r'"\w+"(?=\.(?:["*]|[^\W\d]))',
            r'"(?<=[A-Za-z_"]\.")\w+"(?![\w"])',
            _quoted_name("`"),
            r"\[(?=[\w ,.:?%$]*\])",
            r"-(?!-)",
            r"/(?![*/])",
            _DOLLAR_NAME,
        ),
        strings=(
            _LIKE_ESCAPE,
            # Oracle's q'[...]' and triple quotes hold bare quotes.
            r"(?<![qQ])(?!''')" + _string_in_any_mode("'"),
            r'(?!""")' + _string_in_any_mode('"'),
        ),
        comments=(
            r"""--(?:[ \t][^\n\r\0]*|(?:(?!/\*)[^\n\r\0'"`])*)(?=\r?\n|\Z)""",
            _CONDITIONAL_COMMENT,
            rf"(?!/\*{_CONDITIONAL})" + _block_comment(1),
        ),
    ),
}


def compile_splitter(dialect: Dialect) -> re.Pattern[str]:
    """The groups are the code, then a number, string, unclosed string, dollar quote, comment and stop.

    An unclosed string is a stop too. Its group holds a backslash where its end is open to two readings.
    Only the code holds the statement's text, so statements that differ in their values split alike.
    """
    rules = _RULES[dialect]
    inert = f"[{_INERT}{rules.inert}]*"
    code = "|".join(_SHARED_CODE + rules.code)
    dollar_tag = _DOLLAR_TAG if rules.dollar_quotes else "(?!)"
    endings = (
        f"{_NUMBER}()",
        # A word right after the closing quote means that the quote was really inside the value.
        rf"""(?:{"|".join(rules.strings)})(?:['"](?![\w$'"])()|(\\?).*)""",
        r"\Z",
        # Spelled out, because `.*?` would go on to a later tag where the first is followed by a word.
        rf"(?P<tag>{dollar_tag})(?:[^$]*(?!(?P=tag))\$)*[^$]*(?P=tag)(?![\w$])",
        f"(?:{'|'.join(rules.comments)})()",
        "().*",
    )
    return re.compile(f"(?=.)({inert}(?:(?:{code}){inert})*)(?:{'|'.join(endings)})", re.DOTALL)
