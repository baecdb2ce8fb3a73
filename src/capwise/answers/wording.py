"""Words that change what a number or an option's letter says, put into the symbols that the readers know.

A quantity is read by one grammar, in which every part but the number may be missing:

    denial  bound       sign    number  scale    unit   bound
    not     more than   minus   3       million  seats  or fewer

Only graders read these words. Checks do not, because a stored policy must keep its decisions.
"""

import re
from collections.abc import Iterable
from fractions import Fraction

from capwise.answers.numbers import NUMBER, find_numbers, parse_number, respelled

# As powers of ten.
_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12, "quadrillion": 15}
_SCALES_OF_MONEY = {"k": 3, "m": 6, "mn": 6, "b": 9, "bn": 9, "tn": 12}  # elsewhere these may be units
_OVER, _UNDER = "\uff1e", "\uff1c"  # at full width, since the plain ones may be a tag's or a quotation's
_AT_LEAST, _AT_MOST, _NOT = "\u2265", "\u2264", "\u2260"
BOUNDS = _OVER + _UNDER + _AT_LEAST + _AT_MOST
_OPPOSITE = {"": _NOT, _UNDER: _AT_LEAST, _OVER: _AT_MOST, _AT_LEAST: _UNDER, _AT_MOST: _OVER}
_MORE = "more", "greater", "higher", "larger", "bigger", "longer", "older"
_LESS = "less", "fewer", "lower", "smaller", "shorter", "younger"
_ABOVE, _BELOW = ("over", "above"), ("under", "below")
_BOUNDS_BEFORE = {
    **{f"{word} than": _OVER for word in _MORE},
    **{f"{word} than": _UNDER for word in _LESS},
    **{f"{word} than or equal to": _AT_LEAST for word in _MORE},
    **{f"{word} than or equal to": _AT_MOST for word in _LESS},
    **dict.fromkeys((*_ABOVE, "exceed", "exceeds", "exceeding", "in excess of", "upwards of"), _OVER),
    **dict.fromkeys(_BELOW, _UNDER),
    **dict.fromkeys(("at least", "a minimum of"), _AT_LEAST),
    **dict.fromkeys(("at most", "up to", "a maximum of"), _AT_MOST),
}
_BOUNDS_AFTER = {
    **{f"{join} {word}": _AT_LEAST for join in ("or", "and") for word in (*_MORE, *_ABOVE, "up")},
    **{f"{join} {word}": _AT_MOST for join in ("or", "and") for word in (*_LESS, *_BELOW)},
    **dict.fromkeys(("at least", "at the least", "at minimum"), _AT_LEAST),
    **dict.fromkeys(("at most", "at the most", "at maximum"), _AT_MOST),
}


def _any_of(phrases: Iterable[str]) -> str:
    return "|".join(sorted(phrases, key=len, reverse=True))


_GAP = r"(?:[ *_$~{}\u00a0\u202f]|\\[,;! ()]|\\(?:text|textbf|mathrm)\b){0,12}?"  # spaces and markup
_NEGATION = r"not|cannot|never|no longer|[a-z]{2,6}n['\u2019]t|neither|none of|except(?: for)?|excluding"
_IN_PLACE_OF = "rather than", "other than", "instead of", "anything but"
_THINK_IT_IS = r" (?:think|believe|true)(?: that)? (?:it|the(?: [a-z]+){1,2})(?: is|['\u2019]s)"
_DENIAL = (
    rf"(?:{_NEGATION}|{_any_of(_IN_PLACE_OF)})[*_]{{0,2}}"
    rf"(?:{_THINK_IT_IS}|(?: (?:be|equal|to|exactly|actually|quite|the|number)\b){{0,3}})"
)
_IS_NOT = r" (?:is|are)(?: not|n['\u2019]t)"
# A denial too, unless the question asks which option is wrong. So it never takes back a stated answer.
_IS_WRONG = rf"(?:{_IS_NOT} (?:correct|right)| (?:is|are) (?:wrong|incorrect))\b"
_DISMISSAL = rf"(?:{_IS_NOT}(?: the (?:correct |right )?(?:answer|option|choice)\b|(?=[.,;]|$))|{_IS_WRONG})"
# "Adds up to 5" and "left over 5" state a number, and no bound.
_PHRASAL_VERB = re.compile(
    r"(?i)\b(?:(?:add|sum|total|round|c[oa]m|go|went|bring|brought|work|mov)\w* (?:\w+ )?up to"
    r"|(?:left|hand|carr)\w* over)$"
)
# "Minus" subtracts where it follows an amount: "50", "50 dollars", "x" or "the price".
_LINK = "is|are|was|were|be|equals?|to|at|of"
_AMOUNT = re.compile(
    rf"(?i)(?:[\d)%]|\b[b-z]|\bplus or|(?:\d|\b(?:the|his|her|their|its)) (?!(?:{_LINK}) )[a-z]+(?<!ed))"
    r"[*$]* $"
)

_SCALE = rf"{_GAP}-?(?:{_any_of(_SCALES)})s?\b"
_SCALED = re.compile(
    rf"(?<![\d.,/])(?P<digits>\d{{1,3}} \d/\d|\d[\d,./]{{0,30}}(?<=\d)|\.\d{{1,30}})"
    rf"(?:(?P<words>(?:{_SCALE}){{1,3}})|(?P<letters>{_any_of(_SCALES_OF_MONEY)})\b)",
    re.IGNORECASE | re.ASCII,
)
_MAY_BE_SCALED = re.compile(r"[$\u20ac\u00a3][\d,.]{1,30}[kKmMbBt]")
_NUMBER = f"(?x:{NUMBER.pattern.replace('?P<sign>', '?:')})"
_QUANTITY = re.compile(
    rf"(?ai:(?<![\w\\])(?P<denial>{_DENIAL}|no(?= [a-z]+ than)){_GAP})?"
    rf"(?ai:(?<![\w\\])(?P<before>{_any_of(_BOUNDS_BEFORE)})(?: about| around)?{_GAP})?"
    rf"(?ai:(?<![\w-])(?P<sign>negative|minus){_GAP})?"
    rf"(?P<number>{_NUMBER})"
    r"(?(denial)(?:,? n?or \$?-?\d[\d,.]*(?<=\d))*)"  # "not 5 or 6" denies both
    r"(?ai:(?P<unit>[%*$}]{0,3}(?: [a-z]+){0,2}?),? \(?(?!and \w+ [a-z])"
    rf"(?P<after>{_any_of(_BOUNDS_AFTER)})\b\)?(?! than| to\b| \W?\d)"
    r"|(?P<plus>\+(?=\.?$| [a-z]{2}))"
    rf"|(?P<dismissal>[*$]{{0,2}}{_DISMISSAL}))?"
)
_RANGE = re.compile(r"(?i)\bbetween (\$?-?\d[\d,.]*(?: [a-z]+)?) and (?=\$?-?\d)")
_ASIDE = re.compile(r"(?:[,;(\u2013\u2014-]|\b(?:and|but)) ?[*_]*$")
_SENTENCE_END = re.compile(r"[.!?]\s|\n|$")
_WORD_OR_PLUS = re.compile(r"[A-Za-z]{2}|\+")
_DIGIT = re.compile(r"\d")
_BOUND = re.compile(rf"([{BOUNDS}{_NOT}]) ?({_NUMBER})")
_BOUND_SYMBOLS = {">=": _AT_LEAST, "<=": _AT_MOST, "\\geq": _AT_LEAST, "\\leq": _AT_MOST}
_BOUND_SYMBOLS |= {"\\ge": _AT_LEAST, "\\le": _AT_MOST, ">": _OVER, "<": _UNDER}

_CAPITAL = re.compile(r"\b[A-Z]\b")
_LETTER = r"(?:(?i:options?|choices?) )?[*$(]{0,4}\b(?:[A-Z]\b|[A-J]{2,9}\b|[a-j]\b(?! [a-z]))[*$)]{0,4}"
_LETTERS = rf"{_LETTER}(?:(?:,? (?:or|nor|and) |, ?|/){_LETTER}(?! is\b)){{0,9}}"
_DENIED_LETTERS = re.compile(
    rf"(?:,? (?:and|but))?,? ?\(?(?<!\w)(?i:{_DENIAL})[*_]{{0,2}} {{1,2}}(?P<denied>{_LETTERS})(?:,? but\b)?"
    rf"|(?P<dismissed>{_LETTER}(?:,? (?:or|and) {_LETTER})?){_DISMISSAL}"
)
# Every denial has one of these, or of `_IN_PLACE_OF`. They are much quicker to find than a pattern.
_DENYING = ("not", "n't", "n\u2019t", "never", "neither", "none of", "exc", "no longer", "wrong", "incorrect")
_CONTEXT_CHARS = 40
_ENDING_CHARS = 200


def multiplied_out(text: str) -> str:
    """Rewrites "$1.2 billion" as "$1200000000", also where the word stands outside a box or bold type."""
    lowered = text.lower()
    if not any(word in lowered for word in _SCALES) and not _MAY_BE_SCALED.search(text):
        return text
    text = respelled(text)
    pieces: list[str] = []
    end, total, last_power = 0, Fraction(0), 0
    for match in _SCALED.finditer(text):
        value = parse_number(match["digits"])
        between = text[end : match.start()]
        if value is None or (match["letters"] and not _is_money(match)):
            continue
        words = (match["words"] or "").lower()
        power = sum(_SCALES[word] * words.count(word) for word in _SCALES)
        power = power or _SCALES_OF_MONEY[match["letters"].lower()]
        if between == " " and power < last_power:  # "2 million 300 thousand" is one number
            pieces.pop()
        else:
            pieces.append(between)
            total = Fraction(0)
        total += value * 10**power
        markup = re.sub(rf"(?i)[- ]?(?:{_any_of(_SCALES)})s?", "", match["words"] or "")
        pieces.append(f"{total}{markup}")
        end, last_power = match.end(), power
    return "".join(pieces) + text[end:]


def _is_money(amount: re.Match[str]) -> bool:
    """A dollar sign may also open a formula, as in $5k$ or $5k+1$."""
    text, (start, end) = amount.string, amount.span()
    return text.endswith(("$", "\u20ac", "\u00a3"), 0, start) and not text.startswith(tuple("$+-^=\\"), end)


def in_symbols(text: str) -> str:
    """Rewrites "at least negative 7" as "≥-7", and "not 12" as "≠12". Of "15, not 12", only 15 is left."""
    if not _WORD_OR_PLUS.search(text):
        return text
    return _QUANTITY.sub(_quantity, _RANGE.sub(rf"{_AT_LEAST}\1 and {_AT_MOST}", text))


def _quantity(match: re.Match[str]) -> str:
    if match["number"] == match[0]:
        return match[0]
    text = match.string
    before = text[max(match.start() - _CONTEXT_CHARS, 0) : match.start()]
    if match[0].lower().startswith("minus") and _AMOUNT.search(before):
        return match[0]
    bound = _AT_LEAST if match["plus"] else _BOUNDS_AFTER.get((match["after"] or "").lower(), "")
    if match["before"] and not _PHRASAL_VERB.search(before + match["before"]):
        bound = _BOUNDS_BEFORE[match["before"].lower()]
    if match["denial"] or match["dismissal"]:
        bound = _OPPOSITE[bound]
    if bound == _NOT and _is_corrected(match, before):
        return ""
    sign = "-" if match["sign"] else ""
    return f"{bound}{sign}{match['number']}{match['unit'] or ''}"


def _is_corrected(denied: re.Match[str], before: str) -> bool:
    """Whether the sentence gives another number in its place: "15, not 12", or "not 12 but 15"."""
    rest = _SENTENCE_END.split(denied.string[denied.end() : denied.end() + _ENDING_CHARS], maxsplit=1)[0]
    set_aside = _ASIDE.search(before) or (denied["denial"] or "").lower().startswith(_IN_PLACE_OF)
    return bool(_DIGIT.search(rest) or (set_aside and _DIGIT.search(before)))


def read_bounds(text: str) -> list[tuple[str, Fraction | None]]:
    """Each bound or denial in `text`, in words or symbols, as its symbol and its number."""
    for spelling, symbol in _BOUND_SYMBOLS.items():
        text = text.replace(spelling, symbol)
    return _bounds(in_symbols(text))


def _bounds(symbols: str) -> list[tuple[str, Fraction | None]]:
    return [(bound[1], parse_number(bound[2])) for bound in _BOUND.finditer(symbols)]


def plain_numbers(text: str) -> list[Fraction]:
    """The numbers that `text` neither denies nor gives as bounds."""
    return find_numbers(_BOUND.sub(" ", in_symbols(text)))


def without_denied_letters(text: str) -> str:
    """Rewrites "B and D, not A" as "B and D". A denied letter also goes from wherever it stood earlier."""
    if not _may_deny(text):
        return text
    kept, end = "", 0
    for match in _DENIED_LETTERS.finditer(text):
        kept += text[end : match.start()]
        for letter in set(_CAPITAL.findall(match["denied"] or match["dismissed"])):
            kept = re.sub(rf"\b{letter}\b", "", kept)
        kept, end = kept + " ", match.end()
    return (kept + text[end:]).strip()


def is_qualified(answer: Fraction | str, text: str) -> bool:
    """Whether a reply ends by denying or bounding the number or letter that was extracted as its answer.

    The extractor takes 12 from "I don't think the answer is 12", and from "Answer: 12, or more".
    """
    ending = re.sub(_IS_WRONG, "", text[-_ENDING_CHARS:])
    ending = ending[sentence_start(ending, at) :] if (at := ending.lower().rfind("answer")) >= 0 else ""
    if isinstance(answer, str):
        kept = without_denied_letters(ending)
        return kept != ending and answer in _CAPITAL.findall(ending) and answer not in _CAPITAL.findall(kept)
    symbols = in_symbols(ending)
    return any(value == answer for _, value in _bounds(symbols)) and answer not in plain_numbers(ending)


def sentence_start(text: str, position: int) -> int:
    return max(text.rfind(end, 0, position) for end in ("\n", ". ")) + 1


def _may_deny(text: str) -> bool:
    lowered = text.lower()
    return any(word in lowered for word in _DENYING + _IN_PLACE_OF)
