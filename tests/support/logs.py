import json


def records(log):
    return [json.loads(line) for line in log.read_bytes().split(b"\n")[1:] if line]


def notes(log):
    return [record["note"] for record in records(log) if "note" in record]
