"""A small project, and an agent that does whatever the line `run: CMD` of its ticket says."""

import sys

from support.folders import bash, commit_all

CHECK = f"{sys.executable} -B -m unittest -q"
AGENT = """
prompt=$(cat)
case $prompt in
  *"being merged"*) eval "$RESOLVE";;
  *) eval "$(echo "$prompt" | sed -n 's/.*run: //p')";;
esac
touch "$LOOPCHART_DONE_FILE"
"""
TEST = """\
import unittest

import shop


class Shop(unittest.TestCase):
    def test_price(self):
        self.assertEqual(shop.PRICE, 3)
"""


def make_project(sh):
    sh.write("shop.py", "PRICE = 3\n\n\n\nNAME = 'shop'\n")
    sh.write("test_shop.py", TEST)
    sh.write(".gitignore", "generated\n")
    commit_all(sh.folder)


def branches(sh):
    return bash(sh.folder, "git branch --format='%(refname:short)' --list 'loopchart/*'").split()
