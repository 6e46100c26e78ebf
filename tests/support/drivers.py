"""Every way to drive a run to rest, as plain functions."""

import asyncio

import pytest

from loopchart import arun, run


def run_async(machine, **options):
    return asyncio.run(arun(machine, **options))


def run_inside_a_loop(machine, **options):
    async def notebook_cell():
        return run(machine, **options)

    return asyncio.run(notebook_cell())


each_driver = pytest.mark.parametrize("drive", [run, run_async, run_inside_a_loop])
