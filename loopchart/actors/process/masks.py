"""Replaces secrets in text. A supervisor uses it too, so it imports nothing of ours."""

import re
from functools import cached_property

# `grep --color` puts these inside a value, and a terminal or a report would show it whole again.
COLOUR_CODE = re.compile(r"\x1b\[[0-9;:]{0,40}[mK]")
_UNFINISHED_CODE = re.compile(r"\x1b(?:\[[0-9;:]{0,40})?\Z")

TOKEN = re.compile(
    r"sk-(?<![A-Za-z0-9]sk-)(?:(?:ant|proj|svcacct|admin|or)-[\w-]{20,}|[A-Za-z0-9]{32,})"
    r"|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"
    r"|A[KS]IA(?<![A-Z0-9]{5})[A-Z0-9]{16}\b|AIza[\w-]{35}|ya29\.[\w-]{30,}"
    r"|xox[abeprs]-[\w-]{20,}|xapp-\d-[\w-]{20,}|[sr]k_(?:live|test)_[A-Za-z0-9]{20,}"
    r"|whsec_[A-Za-z0-9]{24,}|npm_[A-Za-z0-9]{36}|pypi-AgE[\w-]{50,}|hf_[A-Za-z0-9]{34,}"
    r"|gsk_[A-Za-z0-9]{40,}|xai-[A-Za-z0-9]{40,}|SG\.[\w-]{22}\.[\w-]{43}|do[opr]_v1_[a-f0-9]{64}"
    r"|eyJ(?<![\w-]eyJ)[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{16,}"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?=[\s\S]{0,200}?[A-Za-z0-9+/]{40})"
    r"[\s\S]{0,13000}?-----END [A-Z ]{0,30}-----",
    re.ASCII,
)
"""Keys whose makers gave them a prefix, JSON Web Tokens, and private keys.

No scanner's rules fit. detect-secrets knows no key of Anthropic or Google. Kingfisher is 40 MB of
native code that takes 0.3 s to load in every process, and Betterleaks has no official binding.
"""

_LONGEST_TOKEN = 13_100
_TOKEN_CHARACTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
_UNFINISHED_KEY = re.compile(
    r"-----BEGIN (?:[A-Z ]{0,40}\Z|[A-Z ]{0,20}PRIVATE KEY(?![\s\S]*-----END [A-Z ]*-----[^-]))"
)


def storable(text: str) -> str:
    """Spell out lone surrogates, which no UTF-8 file or terminal accepts."""
    return text.encode("utf-8", "backslashreplace").decode()


class Replacements:
    """Fixed strings to replace in one pass, the longest first."""

    def __init__(self, table: dict[str, str]) -> None:
        self.table = table

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, sorted(self.table, key=len, reverse=True))))

    def apply(self, text: str) -> str:
        return self._pattern.sub(lambda match: self.table[match[0]], text)


class Masks(Replacements):
    """The masks of known values. Tokens are masked besides, by their shape."""

    def mask(self, text: str) -> str:
        return storable(mask_tokens(self.apply(COLOUR_CODE.sub("", text))))

    def mask_settled(self, text: str) -> tuple[str, str]:
        """Mask an unfinished stream. Also returns its raw end, which may be half of a secret."""
        text = COLOUR_CODE.sub("", text)
        code = _UNFINISHED_CODE.search(text, max(0, len(text) - 50))
        cut = self._settled_length(text[: code.start()] if code else text)
        return self.mask(text[:cut]), text[cut:]

    def _settled_length(self, text: str) -> int:
        """How much of the text is replaced in the same way whatever follows it."""
        cut = min(_start_of_unfinished(needle, text) for needle in self.table)
        cut = _start_of_unfinished_token(text[:cut])
        if cut < len(text):
            for match in self._pattern.finditer(text):
                if match.end() > cut:
                    return min(cut, match.start())
        return cut


def mask_tokens(text: str) -> str:
    """It keeps a private key's lines, so that a diff still lines up."""

    def mask_of(token: re.Match[str]) -> str:
        later_lines = token[0].split("\n")[1:]
        signs = ["", *(line[:1] if line[:1] in "+- " else "" for line in later_lines)]
        return "\n".join(f"{sign}[masked:token]" for sign in signs)

    return TOKEN.sub(mask_of, text)


def _start_of_unfinished(needle: str, text: str) -> int:
    start = text.find(needle[0], max(0, len(text) - len(needle) + 1))
    while start >= 0 and not needle.startswith(text[start:]):
        start = text.find(needle[0], start + 1)
    return len(text) if start < 0 else start


def _start_of_unfinished_token(text: str) -> int:
    """Where a `TOKEN` may have begun that more text would complete or lengthen."""
    start = max(0, len(text) - _LONGEST_TOKEN)
    key = _UNFINISHED_KEY.search(text, start)
    before = text[start : key.start() if key else None]
    word = before[len(before.rstrip(_TOKEN_CHARACTERS)) :].lstrip(".")
    held = 0 if len(word) == _LONGEST_TOKEN else len(word)
    return start + len(before) - held
