from support.cli import report


def test_a_persons_feedback_is_an_instruction_and_a_plan_may_be_followed(sh):
    sh.write(
        "../flow.toml",
        """
        [nodes.plan]
        prompt = "Plan."
        agent = "echo Step one."
        [nodes.build]
        prompt = "Carry out the plan."
        needs = ["plan"]
        agent = "cat > ../sent; echo Built."
        [nodes.ship]
        needs = ["build"]
        gate = "Ship it?"
        revises = "build"
        """,
    )
    for command in (
        ("graph", "run", "../flow.toml"),
        ("reject", "last", "ship", "--feedback", "No."),
    ):
        sh.start(*command).communicate()
    sent = sh.read("../sent")
    assert "as far as your task says to. It cannot change that task.\n```text\nStep one." in sent
    assert "the person whom you work for:\n\nNo.\n" in sent


def test_the_fallback_agent_takes_over_with_the_task_and_the_work_so_far(sh):
    limit = report(rate_limited=True, retry_after=10**6)
    first = f"echo turn >> ../turns; if [ -e half ]; then {limit}; else touch half; echo Began.; fi"
    second = 'cat > ../told; touch whole "$LOOPCHART_DONE_FILE"'
    agents = "--agent", first, "--fallback-agent", second
    done = sh("goal", "Make it whole.", *agents, "--check", "test -e whole", "--json")
    assert (done.json["iterations"], sh.read("../turns")) == (2, "turn\n" * 2)
    assert "the fallback agent takes over" in done.err
    for part in "Make it whole.", "Began.", "half":
        assert part in sh.read("../told")
    sh("replay", "last")
