"""Whether an answer gives the expected one."""

import re
import unicodedata

# Scripts written without spaces: Thai, Lao, Burmese, Khmer, kana and Chinese characters.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_NUMBER = r"(?:(?<!\w)-)?\d+(?:[.,]\d+)*"


def matches(answer: str, expected: str) -> bool:
    """The expected words occur together and in order, whatever their case and punctuation."""
    said, wanted = _words(answer), _words(expected)
    if not wanted:  # only symbols
        return expected in answer
    return any(said[n : n + len(wanted)] == wanted for n in range(len(said)))


def _words(text: str) -> list[str]:
    """A number is one word, with its sign and decimals: 42 is not found in -42 or 42.5."""
    text = unicodedata.normalize("NFKC", text).casefold()
    # `\w` leaves out combining marks, and with them the vowels of India's scripts.
    marks = "".join(f"|{each}" for each in set(text) if unicodedata.category(each)[0] == "M")
    letter = rf"[^\W_{_UNSPACED}]"
    return re.findall(rf"[{_UNSPACED}]|{_NUMBER}|{letter}(?:{letter}{marks})*", text)
