"""pydantic-graph, which is async only: a graph of node classes, built once."""

from __future__ import annotations

from dataclasses import dataclass

from pydantic_graph import BaseNode, End, GraphBuilder, GraphRunContext

from benchmarks.work import PROMPT, Work


@dataclass
class Dispatch(BaseNode[None, Work, str]):
    attempt: int

    async def run(self, ctx: GraphRunContext[None, Work]) -> Verify:
        return Verify(await ctx.deps.adispatch(PROMPT, self.attempt), self.attempt)


@dataclass
class Verify(BaseNode[None, Work, str]):
    draft: str
    attempt: int

    async def run(self, ctx: GraphRunContext[None, Work]) -> Dispatch | End[str]:
        done, text = await ctx.deps.averify(self.draft, self.attempt)
        if done or self.attempt >= ctx.deps.iterations:
            return End(text if done else "")
        return Dispatch(self.attempt + 1)


def plain(work, folder, cleanup):
    builder = GraphBuilder(
        name="loop", deps_type=Work, input_type=Dispatch, output_type=str, auto_instrument=False
    )
    builder.add(
        builder.edge_from(builder.start_node).to(Dispatch),
        builder.node(Dispatch),
        builder.node(Verify),
    )
    graph = builder.build()

    async def run_once(number):
        return await graph.run(deps=work, inputs=Dispatch(1))

    return run_once
