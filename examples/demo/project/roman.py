NUMERALS = [(1000, "M"), (500, "D"), (100, "C"), (50, "L"), (10, "X"), (5, "V"), (1, "I")]


def to_roman(number):
    letters = ""
    for value, numeral in NUMERALS:
        count, number = divmod(number, value)
        letters += numeral * count
    return letters
