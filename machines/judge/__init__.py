"""The rules by which a check's results count as evidence. The goal and auto loops share them."""
