from support.cli import report

STOP = report(rate_limited=True, retry_after=10**7)


def everything_written(sh, tmp_path, *outcomes):
    sh("report", tmp_path / "log.jsonl", "-o", tmp_path / "page.html")
    files = (tmp_path / name for name in ("log.jsonl", "page.html"))
    return "".join([*(each.text for each in outcomes), *(file.read_text() for file in files)])


def test_secrets_are_written_nowhere_and_a_resume_finds_or_asks_for_them(sh, tmp_path):
    sh.write(".env", "DB_PASSWORD=from-the-file\n")
    script = f"cat .env -; echo $API_KEY | tee -a keys; if [ -e ../go ]; then {{}}; else {STOP}; fi"
    sh.write("../agent.sh", script.replace("{}", 'touch "$LOOPCHART_DONE_FILE"', 1))
    agent, log = "API_KEY=in-the-command sh ../agent.sh", tmp_path / "log.jsonl"
    first = sh.start(
        "goal", "Use from-the-file.", "--agent", agent, "--check", "true", "--log", log
    )
    shown = "".join(first.communicate())
    sh.write("../go", "")
    assert "variable API_KEY, which is not set" in sh("resume", log, code=2).err
    sh.env["API_KEY"] = "in-the-command"
    written = shown + everything_written(sh, tmp_path, sh("resume", log, cwd=tmp_path))
    assert sh.read("keys") == "in-the-command\n" * 2
    assert "from-the-file" not in written
    assert "in-the-command" not in written
    assert "+in-the-command\n" in sh("diff", log).out, "a diff into a pipe is exact"
