"""Worker processes on a dev server, and ways to look at what they did."""

import asyncio
import json
import os
import subprocess
import sys

from support.temporal_crew import OWN_MACHINES

from loopchart import replay
from loopchart.integrations.temporal import start


class Cluster:
    def __init__(self, client, folder):
        self.client, self.folder = client, folder
        self.address = client.service_client.config.target_host
        self._workers = []
        self._exports = 0

    def spawn_worker(self, queue="loops", hang_from_call=0):
        command = ["-m", "support.temporal_crew", self.address, queue, str(hang_from_call)]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        worker = subprocess.Popen([sys.executable, *command], cwd=self.folder, env=environment)
        self._workers.append(worker)
        return worker

    def stop_workers(self):
        for worker in self._workers:
            worker.kill()
            worker.wait()

    async def start(self, machine, task_queue="loops", **options):
        return await start(self.client, machine, task_queue=task_queue, **options)

    async def export(self, run):
        self._exports += 1
        await run.export_log(log := self.folder / f"{self._exports}.jsonl")
        return log

    async def records(self, run):
        """Those of the exported log, which must replay."""
        log = await self.export(run)
        replay(log, machine=OWN_MACHINES)
        return [json.loads(line) for line in log.read_text().splitlines()[1:]]

    async def notes(self, run):
        return [record["note"] for record in await self.records(run) if "note" in record]

    async def histories(self, run):
        """Those of all its workflow runs, oldest first."""
        found, run_id = [], None
        while not found or run_id:
            found.append(
                await self.client.get_workflow_handle(run.id, run_id=run_id).fetch_history()
            )
            started = found[-1].events[0].workflow_execution_started_event_attributes
            run_id = started.continued_execution_run_id
        return found[::-1]

    def marks(self, name):
        """The lines that actors have left under this name."""
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    async def wait_for_marks(self, name, count=1):
        while len(self.marks(name)) < count:
            await asyncio.sleep(0.05)
        return self.marks(name)
