from collections import Counter


def pytest_terminal_summary(terminalreporter):
    totals = Counter()
    for report in terminalreporter.stats.get("passed", ()):
        totals.update(dict(report.user_properties).get("night", {}))
    if totals:
        terminalreporter.write_line("nights: " + ", ".join(f"{n} {k}" for k, n in totals.items()))
