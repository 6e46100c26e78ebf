"""Reads and drives a page in real Chromium."""

PHONE, DESKTOP = {"width": 390, "height": 800}, {"width": 1440, "height": 900}
_CUT_OFF = """() => [...document.querySelectorAll("body *")]
    .filter((each) => each.checkVisibility() && !each.closest(".frame, .brief, .what"))
    .filter((each) => each.getBoundingClientRect().right > innerWidth
        || (each.localName === "td" && each.scrollWidth > each.clientWidth + 1))
    .map((each) => each.outerHTML.slice(0, 120))"""


def visit(page, address):
    page.goto("about:blank")  # or a change of fragment alone would load nothing
    page.goto(address)
    return page


def text(page, selector):
    return " ".join(" ".join(page.locator(selector).all_text_contents()).split())


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def cut_off(page):
    """What reaches past the window or its cell, but for pictures and one-line briefs."""
    return page.evaluate(_CUT_OFF)
