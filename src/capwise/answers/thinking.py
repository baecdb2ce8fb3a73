"""What a reply shows once the model's thinking and end tokens are taken out."""

import re
from collections import deque

_THOUGHT_TAG = r"(?i:(?:seed:|mm:|longcat_)?think|thinking|thought|reasoning)"
_THOUGHT_START = re.compile(
    rf"<{_THOUGHT_TAG}>|\[THINK\]|\u25c1think\u25b7|<\|channel\|>analysis|<\|channel>thought"
    r"|<\|(?:START_THINKING|begin_of_thought|inner_prefix)\|>|<unused94>thought"
)
_THOUGHT_END = re.compile(
    rf"</{_THOUGHT_TAG}>|\[/THINK\]|\u25c1/think\u25b7|<\|channel\|>final.{{0,40}}?<\|message\|>|<channel\|>"
    r"|<\|(?:END_THINKING|end_of_thought|inner_suffix)\|>|<unused95>|assistantfinal"
)
# gpt-oss with its special tokens stripped runs the channel's name into the first word.
_BARE_ANALYSIS = re.compile(r"\s*analysis(?:\d|[A-Z][a-z]*(?:[,:'\u2019]| [^\s=({]))")
_SPECIAL_TOKEN = re.compile(
    r"<[|\uff5c][\w\u2581]{1,40}[|\uff5c]>|</s>|<(?:eos|pad|end_of_turn|turn\||seed:eos)>|\[\|endofturn\|\]"
    r"|<EOS(?:_TOKEN)?>|\[EOS\]|\[e~\["
)
# `visible` changes only a text that holds one of these, which is quick to rule out, also for a whole column.
MARKUP = (
    *("think", "THINK", "Think>", "Thinking>", "thought", "Thought>", "easoning>", "analysis"),
    *(
        "|>",
        "\uff5c>",
        "|]",
        "</s>",
        "eos>",
        "EOS",
        "[e~[",
        "<pad>",
        "turn>",
        "<|",
        "<unused",
        "assistantfinal",
    ),
)
# And one of these, which is several times quicker still.
_OPENINGS = ("<", "[", "\u25c1", "analysis", "assistantfinal")


def visible(text: str) -> str:
    """The text without the model's thinking and end tokens. A thought that never closes leaves nothing."""
    if not any(map(text.__contains__, _OPENINGS)) or not any(map(text.__contains__, MARKUP)):
        return text.strip()
    # Some chat templates open the thought in the prompt, so only its end shows.
    if ends := deque(_THOUGHT_END.finditer(text), maxlen=1):
        text = text[ends[0].end() :]
    if _THOUGHT_START.search(text) or _BARE_ANALYSIS.match(text):
        return ""
    start, end = 0, len(text)
    for token in reversed(list(_SPECIAL_TOKEN.finditer(text))):
        if text[token.end() : end].strip() or (token[0] == "</s>" and text.find("<s>", 1, end) > 0):
            break
        end = token.start()
    if token_first := _SPECIAL_TOKEN.match(text, len(text) - len(text.lstrip())):
        start = token_first.end()
    return text[start:end].strip()
