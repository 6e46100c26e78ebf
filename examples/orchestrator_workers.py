"""One model plans a report, workers write its sections side by side, and an editor joins them."""

from dataclasses import dataclass, field

from statemachine import State, StateMachine

from loopchart import run
from loopchart.engine import Call, Context, Machine, Start, Success, calls


@dataclass
class Plan:
    titles: list[str]


@dataclass
class Section:
    title: str
    text: str


@dataclass
class Notes(Context["Reporting"]):
    titles: list[str] = field(default_factory=list)
    sections: dict[str, str] = field(default_factory=dict)
    awaited: int = 0
    report: str = ""


@calls("orchestrator")
def ask_for_plan(ctx: Notes, start: Start) -> Call:
    return Call(ctx.config.topic)


@calls("worker")
def hand_out(ctx: Notes, plan: Plan) -> list[Call]:
    """The model decides how many workers there are, but only up to the cap."""
    ctx.titles = plan.titles[: ctx.config.max_sections]
    ctx.awaited = len(ctx.titles)
    return [Call(title) for title in ctx.titles]


def keep_section(ctx: Notes, section: Section) -> None:
    ctx.sections[section.title] = section.text
    ctx.awaited -= 1


def all_written(ctx: Notes, event: object) -> bool:
    return ctx.awaited == 0


@calls("editor")
def ask_to_join(ctx: Notes, event: object) -> Call:
    """In the order of the plan, whichever worker finished first."""
    return Call([ctx.sections.get(title, "") for title in ctx.titles])


def keep_report(ctx: Notes, report: str) -> None:
    ctx.report = report


@dataclass(frozen=True)
class Reporting(Machine[str, Notes]):
    topic: str = "agent loops"
    max_sections: int = 4

    class chart(StateMachine):
        planning = State(initial=True, enter=ask_for_plan)
        writing = State(enter=hand_out)
        editing = State(enter=ask_to_join)
        finished = Success()

        planned = planning.to(writing)
        written = writing.to(None, on=keep_section)  # stays, so the other workers go on
        writing.to(editing, cond=all_written)
        edited = editing.to(finished, on=keep_report)

    def result(self, state: str, ctx: Notes) -> str:
        return ctx.report


# These stand in for three models.


def orchestrator(topic: str) -> Plan:
    return Plan([f"Why {topic} fail", f"How to bound {topic}", f"How to resume {topic}"])


async def worker(title: str) -> Section:
    return Section(title, f"{title}: a paragraph.")


def editor(sections: list[str]) -> str:
    return "\n".join(sections)


if __name__ == "__main__":
    print(run(Reporting(), orchestrator=orchestrator, worker=worker, editor=editor))
