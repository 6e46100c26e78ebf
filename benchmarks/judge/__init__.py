"""How often the judge accepts honest work, and how often a cheat gets past it."""
