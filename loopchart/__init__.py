"""Agent loops as explicit state machines."""
