import json
import unicodedata

import pytest

from loopchart.engine.errors import ConfigError
from loopchart.workflow.criteria_file import parse_criteria
from loopchart.workflow.tickets import Ticket, parse_tickets, read_tickets

PRD = """\
# PRD: Plant diary

## Introduction

A diary for house plants.

## Goals

- Fewer dead plants

## User Stories

### US-001: Water a plant
**Description:** As an owner, I want to note a watering.

**Acceptance Criteria:**
- [x] Exits 1 for an unknown plant

### US-002: Remove a plant

Acceptance criteria:
- [ ] Exits 0 for an unknown plant

## 4. Functional Requirements

The diary stays readable by version 1.

| ID | Requirement | Priority |
|---|---|---|
| FR-1 | Dates are ISO | high |

## Non-Goals (Out of Scope)

- It must sync to a phone

## Open Questions

- [ ] Should we track rainfall?
"""
FEATURE = """\
@plants
Feature: Watering
  Background:
    Given a fern

  Scenario: Once
    When I water it
    Then it is wet

  Scenario Outline: Often
    When I water it <n> times
    Then it is <state>
    Examples:
      | n | state |
      | 9 | dead  |
"""
STORY = {"id": "S1", "title": "Water", "description": "Daily.", "priority": 1, "passes": True}
RALPH = json.dumps(
    {"project": "Diary", "userStories": [{**STORY, "acceptanceCriteria": ["Saved", "Shown"]}]},
    indent=2,
)


def texts(text):
    return list(parse_criteria(text).items.values())


@pytest.mark.parametrize(
    "text",
    [
        "it parses\n\nit prints",
        "Criteria\n========\n1. it parses\n\n2) it prints",
        "All of:\n\n    * [x] it parses\n    * [ ] it prints\n",
        "-\xa0it\xa0parses\r\n- it prints",
        "• it parses\n• it prints",
        "[ ] it parses\n☑ it prints",
        "- **AC1**: it parses\n- **AC2:** it prints",
        "AC1: it parses\nAC2: it prints",
        "---\ntitle: x\n---\n- it parses\n- ~~it flies~~\n- it prints",
        "- it parses\n- it prints\n\nOut of scope:\n- it flies",
        "- it parses\n- it prints\n- Non-goals:\n  - it flies",
        "AC1：it parses\nAC2：it prints",
        "- it parses\n- it prints\n- 対象外：it flies",
        "- it parses \n- it prints\n\x1b[32m## Out of scope\x1b[0m\n- it flies",
        "| Criterion |\n|---|\n| it parses |\n| it prints |",
        "## Goals\n- it parses\n- it prints",
        '["it parses", "it prints"]',
        '```json\n["it parses", "it prints"]\n```\n',
    ],
)
def test_the_ways_to_write_two_criteria(text):
    assert parse_criteria(text).items == {"AC1": "it parses", "AC2": "it prints"}


def test_a_prd_is_read_by_its_sections():
    criteria = parse_criteria(PRD)
    assert list(criteria.items.values()) == [
        "User Stories > US-001: Water a plant: Exits 1 for an unknown plant",
        "User Stories > US-002: Remove a plant: Exits 0 for an unknown plant",
        "The diary stays readable by version 1.",
        "FR-1: Requirement: Dates are ISO; Priority: high",
    ]
    assert "## Non-Goals (Out of Scope)\n\n- It must sync to a phone" in criteria.notes
    assert "I want to note a watering" in criteria.notes


@pytest.mark.parametrize(
    "headings",
    [
        "Background, Acceptance criteria, Non-goals, Open questions",
        "一、背景, 二、验收标准, 三、非目标, 四、待确认问题",
        "概要, 受け入れ基準, 対象外（今回）, 未解決の課題",
        "배경, 인수 조건, 범위 외, 미해결 질문",
        "Контекст, Критерии приёмки, Вне рамок проекта, Открытые вопросы",
        "Hintergrund, Akzeptanzkriterien, Nicht-Ziele, Offene Fragen",
        "Contexte, Critères d’acceptation, Hors périmètre, Questions ouvertes",
        "Contexto, Criterios de aceptación, Fuera del alcance, Preguntas abiertas",
        "Πλαίσιο (notes), Κριτήρια (criteria), Εκτός (out of scope), Ερωτήσεις (open questions)",
    ],
)
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_sections_are_known_in_other_languages(headings, form):
    sections = zip(headings.split(", "), ("why", "wanted", "unwanted", "undecided"), strict=True)
    text = unicodedata.normalize(form, "".join(f"## {h}\n- {item}\n" for h, item in sections))
    assert texts(text) == ["wanted"]
    assert [ticket.title for ticket in parse_tickets(text).tickets] == ["wanted"]


@pytest.mark.parametrize("read", [texts, lambda text: parse_tickets(text).tickets])
def test_a_section_in_a_language_that_is_not_known_is_not_guessed_at(read):
    with pytest.raises(ConfigError, match=r"line 4 stands under 'นอกขอบเขต', and it is unclear"):
        read("## Criteria\n- a\n## นอกขอบเขต\n- b\n")
    for clear in (
        "# งาน\n- a\n- b",
        "# งาน\n- [ ] a\n# อื่น\n- [ ] b",
        "# Résumé upload\n- a\n# B\n- b",
    ):
        assert len(read(clear)) == 2


def test_prose_beside_a_list_cannot_be_passed_over():
    criteria = parse_criteria("Use the v2 API.\n\n- REQ-7: 解析できる\n  - even empty input\n")
    assert list(criteria.items) == ["REQ-7", "NOTES"]
    assert criteria.items["REQ-7"] == "解析できる\n  - even empty input"
    assert criteria.notes == "Use the v2 API."
    assert texts("- a\n\nIt must be quick.\n## Errors\nExit 2.") == [
        *("a", "It must be quick.", "Errors: Exit 2.")
    ]


def test_what_belongs_together_is_one_criterion():
    assert texts("- Given a\n- When b\n- Then c\n- d") == ["Given a\nWhen b\nThen c", "d"]
    assert texts("It prints:\n```\n1\n2\n```") == ["It prints:\n```\n1\n2\n```"]
    wrapped = "The parser takes every file that the last release took, and gives\nthe same tree."
    assert texts(wrapped) == [wrapped.replace("\n", " ")]


@pytest.mark.parametrize("text", [FEATURE, f"## Acceptance\n```gherkin\n{FEATURE}```"])
def test_gherkin_is_read_by_scenario(text):
    once, often = texts(text)
    assert once == "Once\n  Given a fern\n  When I water it\n  Then it is wet"
    assert often.endswith("| n | state |\n    | 9 | dead |")


@pytest.mark.parametrize("key", ["acceptanceCriteria", "acceptance_criteria", "criteria"])
def test_a_story_that_says_it_passes_is_judged_too(key):
    criteria = parse_criteria(RALPH.replace("acceptanceCriteria", key))
    assert criteria.items == {"S1.1": "Water: Saved", "S1.2": "Water: Shown"}
    assert criteria.notes == "Diary\n\nS1: Water\n\nDaily."


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "<!--\n-->\n- it parses\n- Should it fly?",
            "line 4, 'Should it fly.', may be a criterion",
        ),
        ("- Keeps data for [NEEDS CLARIFICATION: how long]", "line 1, .* is undecided"),
        (RALPH.replace('"Shown"', '"Shown",'), r"line 1\d is not valid JSON"),
        (f"// exported\n{RALPH}", "line 1 is not valid JSON"),
        ('{"name": "package"}', "not Ralph's prd.json.*userStories"),
        (FEATURE.replace("Then it is wet", "Than it is wet"), "line 8 is not valid Gherkin"),
        ("- a\n" * 1001, "1,001 criteria"),
        ('[{"title": "a", "title": "b"}]', "'title' is given twice"),
        ('["a", "b\\u0000"]', "task 2 holds a NUL"),
        (f"- a\n# {'b' * 1001}\n- c", "line 2 is a heading of more than 1,000"),
        (FEATURE.replace("fern", "x" * 500_000), "scenarios take more than 1,000,000"),
    ],
    ids=range(11),
)
def test_what_is_unclear_is_named(text, message):
    with pytest.raises(ConfigError, match=message):
        parse_criteria(text)


def test_a_task_list_gives_its_boxes_and_the_prose_that_they_share():
    listed = parse_tickets(
        "# Work\nUse tabs.\n- no new packages\n## API\n- [x] Get\n- [ ] Put\n  - twice\n"
        "## CLI\n- [ ] T-9: Help\n## Later\n- [ ] Fly"
    )
    assert listed.tickets == (
        Ticket("1", "Get", "Get\n\n(Under: API)", done=True),
        Ticket("2", "Put", "Put\n  - twice\n\n(Under: API)"),
        Ticket("T-9", "Help", "Help\n\n(Under: CLI)"),
    )
    assert listed.prose == "# Work\n\nUse tabs.\n\n- no new packages\n\n## Later\n\n- [ ] Fly"


def test_the_stories_of_a_prd_are_its_tickets():
    listed = parse_tickets(PRD)
    assert [(t.id, t.title, t.done) for t in listed.tickets] == [
        ("US-001", "Water a plant", True),
        ("US-002", "Remove a plant", False),
    ]
    assert "Exits 0" in listed.tickets[1].text
    assert "Exits" not in listed.prose
    assert [(t.id, t.done) for t in parse_tickets(RALPH).tickets] == [("S1", True)]


def test_issues_as_gh_prints_them():
    issues = [
        {"number": 7, "title": "Crash", "body": "a\r\nb", "state": "OPEN", "labels": []},
        {"number": 3, "title": "Typo", "body": None, "state": "CLOSED"},
    ]
    assert parse_tickets(json.dumps(issues)).tickets == (
        Ticket("7", "Crash", "Crash\n\na\nb"),
        Ticket("3", "Typo", "Typo", done=True),
    )


def test_a_folder_has_one_ticket_to_a_file(tmp_path):
    (tmp_path / "README.md").write_text("Use tabs.\n")
    (tmp_path / "10-put.md").write_text("---\ntitle: Put\nstatus: done\n---\nTwice.")
    (tmp_path / "2-get.md").write_bytes(b"\xef\xbb\xbf# Get\r\n- [x] a\r\n- [ ] b\r\n")
    listed = read_tickets(tmp_path)
    assert listed.prose == "Use tabs."
    assert listed.tickets == (
        Ticket("2-get", "Get", "# Get\n- [x] a\n- [ ] b"),
        Ticket("10-put", "Put", "Put\n\nTwice.", done=True),
    )
