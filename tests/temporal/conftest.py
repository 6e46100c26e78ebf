"""One real dev server, two worker processes and one event loop serve all these tests."""

import asyncio
import inspect
import os
from importlib.util import find_spec

import pytest

# Without the extra, `make test` is undisturbed, and `make test-temporal` fails for want of tests.
collect_ignore_glob = [] if find_spec("temporalio") else ["test_*.py"]

HISTORY_EVENTS = 120
"""Low, so that short runs continue as new."""


@pytest.fixture(scope="session")
def runner():
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture(scope="session")
def cluster(runner, tmp_path_factory):
    from support.temporal_cluster import Cluster
    from temporalio.testing import WorkflowEnvironment

    cli = os.environ.get("TEMPORAL_CLI", "")
    assert os.path.isfile(cli), "TEMPORAL_CLI must name the dev server: run `make test-temporal`"
    setting = f"limit.historyCount.suggestContinueAsNew={HISTORY_EVENTS}"
    server = runner.run(
        WorkflowEnvironment.start_local(
            ip="127.0.0.1",
            dev_server_existing_path=cli,
            dev_server_log_level="never",
            dev_server_extra_args=["--dynamic-config-value", setting],
        )
    )
    cluster = Cluster(server.client, tmp_path_factory.mktemp("temporal"))
    try:
        cluster.spawn_worker()
        cluster.spawn_worker()
        yield cluster
    finally:
        cluster.stop_workers()
        runner.run(server.shutdown())


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    pyfuncitem.funcargs["runner"].run(asyncio.wait_for(test(**arguments), 60))
    return True
