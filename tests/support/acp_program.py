"""A program that speaks the Agent Client Protocol, and does as its one argument says."""

import json
import sys

plan = json.loads(sys.argv[1])


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(kind, /, **fields):
    send(
        method="session/update",
        params={"sessionId": "s1", "update": {"sessionUpdate": kind, **fields}},
    )


def take_turn():
    kinds = "allow_always", "allow_once", "reject_once"
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
    for number, call in enumerate(plan.get("asks", ())):
        call = {"toolCallId": str(number), **call}
        update("tool_call", **call)
        params = {"sessionId": "s1", "toolCall": call, "options": options}
        send(id=number, method="session/request_permission", params=params)
        print(json.loads(input())["result"]["outcome"]["optionId"], file=sys.stderr)
    for text in plan.get("says", ()):
        update("agent_message_chunk", content={"type": "text", "text": text})
    update("of_a_later_version")
    if plan.get("hangs"):
        print(json.loads(input())["method"], file=sys.stderr)
        return {"result": {"stopReason": "cancelled", "usage": plan.get("usage")}}
    if "exits" in plan:
        sys.exit(plan["exits"])
    if "error" in plan:
        return {"error": {"code": plan["error"], "message": "No."}}
    return {"result": {"stopReason": "end_turn", "usage": plan.get("usage")}}


print("a banner that is no JSON", flush=True)
for line in sys.stdin:
    match request := json.loads(line):
        case {"method": "initialize"}:
            send(id=request["id"], result={"protocolVersion": 1})
        case {"method": "session/new"}:
            send(id=request["id"], result={"sessionId": "s1"})
        case {"method": "session/prompt"}:
            send(id=request["id"], **take_turn())
