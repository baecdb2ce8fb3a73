"""Numbers as models write them: $1,234.50, -3/4, 2 1/2, 1e-3, \\frac{1}{2}. Values are exact."""

import re
from fractions import Fraction

# Longer runs of digits, and larger exponents, are not read: they would overflow a float.
_NUMBER = re.compile(
    r"""
    (?P<sign>(?<![\w)\]}%])[-\u2212])?
    (?:\\?[$\u20ac\u00a3\u00a5\u20b9]\ ?)?
    (?:
        (?:(?<![\d.])(?P<whole>\d{1,9})\ ?)?\\[dt]?frac\{(?P<top>-?\d{1,30})\}\{(?P<bottom>\d{1,30})\}
      | (?<![\d./])(?:(?P<mixed>\d{1,9})\ )?(?P<over>\d{1,30})/(?P<under>\d{1,30})(?![\d/]|\.\d)
      | (?<!\d)(?P<decimal>
            (?:[1-9]\d{0,2}(?:,\d{3}){1,20}(?!\d)|\d{1,100})(?:\.\d{1,100})?
          | (?<![\w.])\.\d{1,100}
        )(?P<exponent>[eE][-+]?\d{1,2})?(?!\d)
    )
    """,
    re.VERBOSE,
)
_LATEX_THOUSANDS = re.compile(r"(?<=\d)(?:\{,\}|,\\!|\\,|[\u202f\u2009])(?=\d{3})")
_MAX_CHARS = 200


def find_numbers(text: str) -> list[Fraction]:
    values = (_value(match) for match in _NUMBER.finditer(_LATEX_THOUSANDS.sub(",", text)))
    return [value for value in values if value is not None]


def parse_number(text: str) -> Fraction | None:
    """The value of a text that is one number and nothing else, but for brackets or a currency."""
    if len(text) > _MAX_CHARS:
        return None
    text = _LATEX_THOUSANDS.sub(",", text.strip()).removesuffix(" dollars").removeprefix("+")
    if text.startswith("(") and text.endswith(")") and "," not in text:
        text = text[1:-1]
    match = _NUMBER.fullmatch(text)
    return _value(match) if match else None


def _value(match: re.Match[str]) -> Fraction | None:
    if match["decimal"]:
        value = Fraction(match["decimal"].replace(",", "") + (match["exponent"] or ""))
    elif denominator := int(match["bottom"] or match["under"]):
        whole = int(match["whole"] or match["mixed"] or 0)
        value = whole + Fraction(int(match["top"] or match["over"]), denominator)
    else:
        return None
    return -value if match["sign"] else value
