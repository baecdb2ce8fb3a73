"""The one answer extractor, shared by graders and checks, offline and live. Nothing here raises."""

import json
import re
import unicodedata
from collections import deque
from collections.abc import Sequence
from fractions import Fraction

from capwise.answers.numbers import find_numbers, parse_number

# An answer is stated near the end, so reading no further back bounds the time that any reply takes.
TAIL_CHARS = 20_000
_MAX_JSON_STARTS = 20

_JSON = json.JSONDecoder(strict=False)  # models put raw line breaks inside strings
_JSON_KEY = re.compile(r'"(?:[aA]nswer|final_answer)"\s*:\s*')
_JSON_START = re.compile(r"[{\[]")
_FENCE = re.compile(r"```[a-zA-Z]*[ \t]*\r?\n(.*?)```", re.DOTALL)
_BRACE = re.compile(r"\\.|[{}]")
_PHRASE = re.compile(
    r"answer(?:[*_ ]{0,4}[:\uff1a]|(?<=final answer)[*_ \r]{0,4}(?=\n)|[*_]{0,2} is\b(?! not\b)[*_]{0,2}:?)"
)
_HASHES = re.compile(r"####(?<!#####)(?!#)[ \t]*(?=\S)")
_STATEMENT_END = re.compile(r"[.!?](?<!\b[A-Z]\.)(?<![DMS][rt]\.)[*_]*\s|[.!?]$|\u3002")
_ASIDE = re.compile(r"[,;] (?=[a-z]{2})| (?:because|since) ")
_OPTION = re.compile(
    r"(?:[oO]ption |[cC]hoice )?[*$]*(?:\(([A-Z])\)(?![-+*/^(])|([A-Z])[*$]*[.):](?=[\s*]|$))"
)
_ANOTHER_OPTION = re.compile(r"[*$ ]*(?:,|or|and|/) *\(?[A-Z]\b")
_DIGIT = re.compile(r"\d")
_REMARK = re.compile(r"(?<=\w) \(|[,;] (?=[a-z]{2})| (?:because|since) ")
_LABEL = re.compile(r" \([^()\d]*\)")
_EQUALS = re.compile(
    r"=|(?<!which)(?<!that) (?:is|are|be|costs?|makes?|equals?|equal to|equivalent to) (?=\W{0,2}\d)"
)
_LEADING_NUMBER = re.compile(
    r"\W{0,9}(?:(?i:about|approximately|approx|exactly|usd)\W{1,9})?(?:\d|[dt]?frac)"
)
_UNFINISHED = re.compile(
    r"[\d)}] ?(?:\^(?!\{?\\circ)|\\pi\b|\u03c0)|\\sqrt|\u221a"
    r"|\d (?:or|[-+*/\u00d7]|\\times|\\cdot) \W?\d|\d[+*]\d"
)
_LATEX_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mathbf|mbox)\{([^{}]*)\}")
_LATEX_SPACE = re.compile(r"\\(?:left|right|[,;!])(?![a-z])")
_WRAPPERS = (("**", "**"), ("$", "$"), ("\\(", "\\)"), ("\\[", "\\]"), ("`", "`"), ("*", "*"), ("__", "__"))
_PUNCTUATION = re.compile(r"(?<!\d)[.,]|[.,](?!\d)|[!?;:\"'`*_\u2018\u2019\u201c\u201d\u3001\u3002]")
_ASCII_LOWER = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz")


def visible(text: str) -> str:
    """The text without its <think> reasoning. A thought that never closes leaves nothing."""
    if "think" in text:
        # Some chat templates open the thought in the prompt, so only its end shows.
        text = text.rpartition("</think>")[2].rpartition("</thinking>")[2]
        if "<think>" in text or "<thinking>" in text:
            return ""
    return text.strip()


def extract_answer(text: str) -> str | None:
    r"""The answer that a reply states, or None.

    In order of precedence: a JSON `answer` field, `<answer>` tags, `\boxed{}`, an "Answer:", "answer is" or
    `####` line, a reply that is only a number or an option's letter. Among equals the last one wins.
    """
    text = visible(text)
    tail = text[-TAIL_CHARS:]
    return _json_field(text) or _tagged(tail) or _boxed(tail) or _stated(tail) or _bare(tail) or None


def canonical(answer: str) -> str:
    """Equal results mean the same answer: "$20.00" and "20", "(B)" and "b". Units are kept."""
    text = _unwrap(unicodedata.normalize("NFC", answer)).replace("\\%", "%")
    if len(text) > 2 and text[0] in "'\"" and text.find(text[0], 1) == len(text) - 1:
        text = text[1:-1]
    if (number := parse_number(text)) is not None:
        return str(number)
    if len(text) == 3 and text[0] + text[2] in ("()", "[]") and text[1].isalpha():
        text = text[1]
    if "\\" in text:
        text = _LATEX_SPACE.sub("", text).replace("\\dfrac", "\\frac").replace("\\tfrac", "\\frac")
        text = text.replace(" ", "")
    return " ".join(text.casefold().replace('"', "'").replace(",", ", ").split())


def normalise_text(text: str) -> str:
    """The visible text without case, punctuation or spacing, for replies that state no answer."""
    folded = unicodedata.normalize("NFKC", visible(text)).casefold()
    return " ".join(_PUNCTUATION.sub(" ", folded).split())


def read_number(text: str) -> float | None:
    value = read_exact_number(text)
    return None if value is None else float(value)


def read_exact_number(text: str) -> Fraction | None:
    """The number in the stated answer, or else the last number in the text.

    A stated answer gives the number that opens it ("18 eggs in 2 days") or follows its last "=", written
    so or as a verb ("14 plates cost $56"), and a sentence gives its last. A hedge ("5 or 6") or an
    expression still to work out (2^{10}) gives None.
    """
    tail = visible(text)[-TAIL_CHARS:]
    answer = extract_answer(text)
    said = tail
    if answer is not None:
        said = _REMARK.split(_LABEL.sub("", answer), maxsplit=1)[0]
        said = _EQUALS.split(said if _DIGIT.search(said) else answer)[-1]
        leads = _LEADING_NUMBER.match(said)
        if _UNFINISHED.search(said):
            return None
        if leads and (numbers := find_numbers(said)):
            return numbers[0]
        # "Answer:" may only announce the working, which the number then ends.
        if answer == _stated(tail) and (
            not _DIGIT.search(said) or tail.lstrip("*# ")[:6].lower() == "answer"
        ):
            said = tail
    numbers = find_numbers(said)
    return numbers[-1] if numbers else None


def read_choice(text: str, options: Sequence[str]) -> str | None:
    """The one of `options` (letters or words) that a reply picks. Naming several picks none."""
    by_form = {canonical(option): option for option in options}
    answer = extract_answer(text)
    said = visible(text)[-TAIL_CHARS:] if answer is None else answer
    if canonical(said) in by_form:
        return by_form[canonical(said)]
    if "\n" not in said and (lead := _leading_option(said)):
        return by_form.get(lead.casefold())
    for part in (said, said.rpartition("\n")[2]):
        named = [option for option in options if _names(part, option)]
        if len(named) == 1:
            return named[0]
    return None


def read_json(text: str) -> object | None:
    """The JSON value in a reply: all of it, its last code fence, or the first object or array in it."""
    text = visible(text)
    for candidate in (text, *reversed(_FENCE.findall(text[-TAIL_CHARS:]))):
        try:
            value: object = _JSON.decode(candidate)
            return value
        except (ValueError, RecursionError):
            continue
    position = 0
    for _ in range(_MAX_JSON_STARTS):
        if not (start := _JSON_START.search(text, position)):
            break
        try:
            found: tuple[object, int] = _JSON.raw_decode(text, start.start())
            return found[0]
        except json.JSONDecodeError as error:
            if text[start.end() :].lstrip()[:1] in ('"', "{", "["):
                break  # broken or cut-off JSON: a value nested in it is not the reply's value
            position = max(error.pos, start.end())
        except (ValueError, RecursionError):
            break
    return None


def _json_field(text: str) -> str | None:
    """Read from the key onwards, so that malformed JSON before it does no harm."""
    keys = deque(_JSON_KEY.finditer(text), maxlen=1) if 'nswer"' in text else None
    if not keys:
        return None
    start = keys[0].end()
    try:
        value, end = _JSON.raw_decode(text, start)
    except (ValueError, RecursionError):
        value, end = None, start
    if end == start or text[end:].lstrip()[:1] not in ("", ",", "}", "`"):
        # Not JSON after all: LaTeX's backslashes, unescaped quotes, or a bare 3/4.
        line = text[start:].partition("\n")[0].strip()
        if line.startswith('"'):
            return line[1:].rpartition('"')[0].strip()
        return line.rstrip(",} ")[:TAIL_CHARS]
    if not isinstance(value, str):
        return None if value is None else text[start:end]
    # JSON reads the start of an unescaped \frac, \boxed or \text as a control character.
    value = value.replace("\f", "\\f").replace("\b", "\\b").replace("\text", "\\text")
    return _boxed(value) or value.strip()


def _tagged(text: str) -> str | None:
    before, closed, _ = text.rpartition("</answer>")
    _, opened, inner = before.rpartition("<answer>")
    return (_boxed(inner) or inner.strip()) if opened and closed else None


def _boxed(text: str) -> str | None:
    start = text.rfind("\\boxed{")
    if start < 0:
        return None
    depth = 0
    for brace in _BRACE.finditer(text, start + len("\\boxed")):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return _unwrap(text[start + len("\\boxed{") : brace.start()])
    return None


def _stated(text: str) -> str | None:
    lowered = text.lower()
    if len(lowered) != len(text):
        lowered = text.translate(_ASCII_LOWER)  # slower, but keeps every position
    starts = [phrase.end() for phrase in _PHRASE.finditer(lowered)]
    if "####" in text:
        # Four hashes also open a Markdown heading, which has text below it and is no number.
        last_line = text.rfind("\n")
        starts += [
            mark.end()
            for mark in _HASHES.finditer(text)
            if mark.end() > last_line
            or parse_number(text[mark.end() : mark.end() + 100].partition("\n")[0]) is not None
        ]
    if not starts:
        return None
    rest = text[max(starts) :]
    if rest.startswith(("* ", "** ", "*\n", "**\n")):  # the end of a bold "**Answer:**"
        rest = rest.lstrip("*")
    line = rest.lstrip().removeprefix("\\[\n").removeprefix("$$\n").partition("\n")[0].strip()
    if option := _leading_option(line):
        return option
    line = _STATEMENT_END.split(line, maxsplit=1)[0]
    head = _unwrap(_ASIDE.split(line, maxsplit=1)[0].replace("**", ""))
    return head if _is_bare(head) else _unwrap(line.replace("**", ""))


def _leading_option(line: str) -> str | None:
    """The B of "B. 4" or "(B) four", unless it opens a hedge or a person's initials."""
    option = _OPTION.match(line)
    if not option or _ANOTHER_OPTION.match(line, option.end()) or re.match(r"[A-Z]\. [A-Z]\.", line):
        return None
    return option[1] or option[2]


def _bare(text: str) -> str | None:
    if len(text) > 40:
        return None
    text = _unwrap(text)
    return text.strip("()") if _is_bare(text) else None


def _is_bare(text: str) -> bool:
    inner = text.strip("()")
    return (len(inner) == 1 and "A" <= inner <= "Z") or parse_number(text) is not None


def _unwrap(text: str) -> str:
    """Drop Markdown, maths delimiters and a closing full stop from around an answer."""
    if "\\" in text:
        text = _LATEX_TEXT.sub(r"\1", text)
    for _ in range(4):
        before = text
        text = text.strip().removesuffix(".").removesuffix("!") or text.strip()
        for opening, closing in _WRAPPERS:
            if text.startswith(opening) and text.endswith(closing) and len(text) > 2 * len(opening):
                text = text[len(opening) : -len(closing)]
        if text == before:
            break
    return text


def _names(text: str, option: str) -> bool:
    if len(option) == 1:
        # "A" and "I" before a word are English, unless the word is a verb of which they are the subject.
        prose = r"(?! (?!is\b|or\b|and\b)[a-z]|')" if option in "AI" else ""
        return bool(re.search(rf"(?<!\w){re.escape(option)}(?!\w){prose}", text))
    return bool(re.search(rf"(?<!\w){re.escape(option)}(?!\w)", text, re.IGNORECASE))
