import unittest

from slug import slug


class SlugTest(unittest.TestCase):
    def test_joins_words_in_lower_case(self):
        assert slug("Hello  World") == "hello-world"
