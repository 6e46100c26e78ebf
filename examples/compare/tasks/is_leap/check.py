from is_leap import is_leap

assert is_leap(2024)
assert not is_leap(2023)
