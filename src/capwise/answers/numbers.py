"""Numbers as models write them: $1,234.50, -3/4, 2 1/2, 1e-3, \\frac{1}{2}. Values are exact."""

import re
from fractions import Fraction

DASHES = "-\u2010\u2011\u2012\u2013\u2212\ufe63\uff0d"
_GAP = r"(?:[ ~]|\\[,;:! ]){1,4}"
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # Thai, kana, Han and Hangul
# Longer runs of digits, and larger exponents, are not read: they would overflow a float.
NUMBER = re.compile(
    rf"(?P<sign>(?<![^\W{_UNSPACED}])(?<![)\]}}%\u00b0])(?<!\d[{_UNSPACED}])[{DASHES}])?"
    r"""
    (?:\\?[$\u20ac\u00a3\u00a5\u20b9]\ ?)?
    (?:
        (?:(?<![\d.])(?P<whole>\d{1,9})\ ?)?\\frac\{(?P<top>-?\d{1,30})\}\{(?P<bottom>-?\d{1,30})\}
      | (?<![\d./])(?:(?P<mixed>\d{1,9})\ )?(?P<over>\d{1,30})/(?P<under>\d{1,30})(?![\d/]|\.\d)
      | (?<!\d)(?P<decimal>
            (?:[1-9]\d{0,2}(?:,\d{3}){1,20}(?!\d)|\d{1,100})(?:\.\d{1,100})?
          | (?<![\w.])\.\d{1,100}
        )(?P<exponent>[eE][-+]?\d{1,2})?(?!\d)
    )
    """,
    re.VERBOSE,
)
_MAX_CHARS = 200

_DIGIT_OR_GROUP = r" ?(?:\{ ?([^{}]{1,40}?) ?\}|(\d))"
_UNIT = (
    r"(?:(?<![A-Za-z\\])(?:[kcdmn\u00b5\u03bc]?m|ft|in|yd|mi|s|sec|hr?|kg|mol|[KL]|[a-z]{4,12})"
    r"|\\(?:text|mathrm)\{[^{}\d]{1,20})\}?"
)
_OPENING = r"[={(\[\u662f\u4e3a]|\bis|\bequals|(?<![^\s(])\$"
# Other spellings of a number, as the one that `NUMBER` reads. Each is tried if its first item is there.
_RESPELLINGS = [
    (mark, re.compile(pattern), spelling)
    for mark, pattern, spelling in (
        ("", r"(?<=\d)(?:\{,\}|,\\!|\\,|[\u202f\u2009])(?=\d{3})", ","),
        ("frac", rf"\\[cdt]?frac{_DIGIT_OR_GROUP}{_DIGIT_OR_GROUP}", r"\\frac{\1\2}{\3\4}"),
        # Only where nothing can stand to its left: elsewhere a spaced dash is a list's, or subtracts.
        ("", rf"({_OPENING}) ?[-\u2013\u2212]{_GAP}(?=\d|\\frac|\\?\$\d)", r"\1 -"),
        (
            "10^",
            r"(?<=\d) ?(?:\\times|\\cdot|[x*\u00d7]) ?10\^(?:\{([-+]?\d\d?)\}|(-?\d\d?)(?!\d))",
            r"e\1\2",
        ),
        ("^", rf"({_UNIT})\$?\^(?:\{{-?\d\}}|-?\d(?!\d))", r"\1"),
        ("<sup>", rf"({_UNIT})<sup>-?\d</sup>", r"\1"),
        ("m", r"(\d ?[cdkm]?m)(?:\*\*)?[23]\b", r"\1"),
    )
]
_LEADING_MINUS = re.compile(rf"^[{DASHES}](?:{_GAP})?(?=[\d.$]|\\[a-z$])")

# What makes the number beside it a piece of an expression, or a bound.
_FUNCTION = r"(?:sqrt|ln|log|exp|(?:arc)?(?:sin|cos|tan)h?|cot)"
_BEFORE = re.compile(
    rf"""(?:
        (?:\^|(?<![A-Za-z]){_FUNCTION}(?:_\{{?\w+\}}?|\[\d\])?|[\u221a\u221b]|\\(?:[cdt]?frac|binom)|\}}(?=\{{))
        (?:[ ({{]|\\left)*
      | (?:[<\u2264\u2265\u2260\u00b1\uff1c\uff1e\u2a7d\u2a7e]|[<>!]=|\\not\ ?=)(?<!<<)
      | \\(?:[lgn]eq?|[lg]eqslant|[lg]t|pm|mp|times|cdot|div)
      | (?<![-=>\n"/*])(?<!<[a-z])(?<![a-z]{{2}})(?<!<h\d)>
      | (?:\\pi|\u03c0|\bpi|(?<![^\W\d])(?<!['\u2019/])[b-z])\ ?[-+*/]
      | [\d)}}]\ ?(?:[+\u00d7\u00f7]|\*(?!\*\ ))
      | [)}}]/ | \d\*\* | \d\u00b7 | \ba\ ?\+
    )\ ?\$?$""",
    re.VERBOSE,
)
_AFTER = re.compile(
    rf"""
        \)?\ ?\^(?!\ ?\{{?\ ?(?:\\circ|o\b|\\text|st|nd|rd|th))
      | \)?[\u00b2\u00b3\u00b9\u2070\u2074-\u207b] | \*\*\d | [\u00bc-\u00be] | \([a-z\d]\ ?[-+]
      | !(?:[$}}/]|\.(?!\.)|\\\)|\ [a-z]) | (?:[abejkqr]|[xyzn]{{1,2}})\b(?!\.m|\ [a-z]{{2}}) | i\b
      | (?:{_GAP}|\*)?(?:
            [\u03c0\u221a\u221b\u00b1] | pi\b | {_FUNCTION}\ ?[(\d]
          | \\(?:{_FUNCTION}|pi|pm|mp|times|cdot|div|theta|alpha|beta|lambda|[cdt]?frac|choose)(?![a-z])
          | (?:[-+*<>\u2264\u2265]|\\[lg]eq?)\ ?(?:\d*[b-z]\b(?![-'])|\\(?:pi|{_FUNCTION}))
          | /\ ?(?:[xyzn]\b|\\|[\u03c0\u221a])
        )
    """,
    re.VERBOSE,
)
_CONTEXT_CHARS = 24


def find_numbers(text: str) -> list[Fraction]:
    values = (_value(match) for match in NUMBER.finditer(respelled(text)))
    return [value for value in values if value is not None]


def pick_number(text: str, position: int) -> Fraction | None:
    """The first (0) or last (-1) number, unless it is a bound, as in <60, or a piece, as in 2^10 or 3i."""
    text = respelled(text)
    matches = list(NUMBER.finditer(text))
    if not matches:
        return None
    start, end = matches[position].span()
    before = text[max(start - _CONTEXT_CHARS, 0) : start]
    if before.endswith("<") and text.startswith(">", end):  # a form's <placeholder>, filled in
        before = ""
    return None if _BEFORE.search(before) or _AFTER.match(text, end) else _value(matches[position])


def parse_number(text: str) -> Fraction | None:
    """The value of a text that is one number and nothing else, but for brackets or a currency."""
    if len(text) > _MAX_CHARS:
        return None
    text = respelled(text.strip()).removesuffix(" dollars").removeprefix("+")
    if text.startswith("(") and text.endswith(")") and "," not in text:
        text = text[1:-1].strip()
    match = NUMBER.fullmatch(text)
    return _value(match) if match else None


def with_plain_minus(answer: str) -> str:
    """A dash that opens an answer is its sign, however it is drawn or spaced."""
    return _LEADING_MINUS.sub("-", answer)


def respelled(text: str) -> str:
    for mark, pattern, spelling in _RESPELLINGS:
        if mark in text:
            text = pattern.sub(spelling, text)
    return text


def _value(match: re.Match[str]) -> Fraction | None:
    if match["decimal"]:
        value = Fraction(match["decimal"].replace(",", "") + (match["exponent"] or ""))
    elif denominator := int(match["bottom"] or match["under"]):
        whole = int(match["whole"] or match["mixed"] or 0)
        value = whole + Fraction(int(match["top"] or match["over"]), denominator)
    else:
        return None
    return -value if match["sign"] else value
