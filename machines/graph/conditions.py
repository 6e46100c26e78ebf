"""Named tests of a node's result. They are data, so replay runs no code that a log names."""

import operator
from collections.abc import Callable
from typing import Any

from attrs import Attribute, field, frozen

from loopchart.engine import checks
from loopchart.engine.errors import ConfigError, suggest

Test = Callable[[Any], object]

_TESTS: dict[str, Callable[[Any, Any], object]] = {
    "truthy": lambda found, _value: found,
    "equals": operator.eq,
    "contains": operator.contains,
    "one_of": lambda found, value: found in value,
    "above": operator.gt,
    "at_least": operator.ge,
    "below": operator.lt,
    "at_most": operator.le,
}
_COMPARISONS = ("above", "at_least", "below", "at_most")


@frozen
class Condition:
    """Compares a result, or the part of it at a dotted `path`, with `value`.

    Text is stripped first. A result that cannot be tested fails the edge; it is never just false.
    """

    test: str = field()
    value: Any = None
    path: str = field(default="", kw_only=True, validator=checks.text)

    @test.validator
    def _check_test(self, attribute: "Attribute[str]", test: str) -> None:
        checks.text(self, attribute, test)
        if test not in _TESTS:
            raise ConfigError(
                f"unknown test {test!r}{suggest(test, _TESTS)}; there are: {', '.join(_TESTS)}"
            )
        if test in _COMPARISONS and type(self.value) not in (int, float):
            raise ConfigError(f"the test {test!r} needs a number, not {self.value!r:.80}")
        if test == "one_of" and type(self.value) is not list:
            raise ConfigError(f"the test {test!r} needs a list, not {self.value!r:.80}")

    def __call__(self, result: Any) -> bool:
        found = result
        for key in filter(None, self.path.split(".")):
            try:
                found = found[int(key) if isinstance(found, list) else key]
            except (LookupError, TypeError, ValueError):
                raise LookupError(f"the result has no {self.path!r}") from None
        return bool(_TESTS[self.test](found.strip() if type(found) is str else found, self.value))


BUILT_IN_CONDITIONS: dict[str, Test] = {"truthy": Condition("truthy")}
NEGATION = "not "
