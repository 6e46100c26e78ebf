"""Stands in for a language model, so that the examples run offline. Put your SDK in its place."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def text(prompt: str) -> str:
    """Answers a prompt in words."""
    return "Logs outlive code." if "shorter" in prompt else f"Some words on this: {prompt}"


def structured(schema: Callable[..., T]) -> Callable[[str], T]:
    """Gives a function that answers a prompt with a review, as an instance of `schema`."""

    def answer(prompt: str) -> T:
        is_short = len(prompt) < 40
        return schema(approved=is_short, feedback="" if is_short else "Make it shorter.")

    return answer
