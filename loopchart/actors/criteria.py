"""Acceptance criteria, as a worker and a validator are given them."""

from attrs import frozen


@frozen
class Criteria:
    """Acceptance criteria: `items` by their ids, and as `notes` what else their file says."""

    items: dict[str, str]
    notes: str = ""

    def __str__(self) -> str:
        listed = "\n".join(f"{name}: {text}" for name, text in self.items.items())
        if not self.notes:
            return listed
        return f"{listed}\n\nThese notes come with the criteria:\n\n{self.notes}"
