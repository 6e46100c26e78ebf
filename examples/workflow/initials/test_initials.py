import unittest

from initials import initials


class InitialsTest(unittest.TestCase):
    def test_takes_first_letters_in_upper_case(self):
        assert initials("grand central station") == "GCS"
