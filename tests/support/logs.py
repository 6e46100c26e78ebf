import json
from hashlib import sha256


def records(log):
    return [json.loads(line) for line in log.read_bytes().split(b"\n")[1:] if line]


def notes(log):
    return [record["note"] for record in records(log) if "note" in record]


def write_chained(log, lines):
    """Writes these objects as a log, chained as docs/log.md says. Gives the lines' hashes."""
    text, hashes = "", [""]
    for line in lines:
        fields = {name: value for name, value in line.items() if name != "hash"}
        body = json.dumps(fields, separators=(",", ":"), ensure_ascii=False)[:-1]
        hashes.append(sha256((hashes[-1] + body).encode()).hexdigest()[:32])
        text += f'{body},"hash":"{hashes[-1]}"}}\n'
    log.write_text(text, encoding="utf-8")
    return hashes[1:]
