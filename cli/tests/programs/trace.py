"""Checks the trace of routes.c on four ranks against the Trace Event Format and the program."""

import json
import sys
from collections import Counter

with open(sys.argv[1], encoding="utf-8") as file:
    text = file.read()
assert "</script>" not in text
events = json.loads(text)["traceEvents"]
ranks = {it["pid"]: it["args"]["name"] for it in events if it["name"] == "process_name"}
assert sorted(ranks.values()) == [f"rank {rank}" for rank in range(4)], ranks

slices = [it for it in events if it["ph"] == "X"]
puts = Counter(
    (ranks[it["pid"]], it["args"]["target"])
    for it in slices
    if it["name"] == "put" and it["args"]["window"] == "halo"
)
assert puts == {(f"rank {rank}", (rank + 1) % 4): 1000 for rank in range(4)}, puts
windows = {it["args"]["window"] for it in slices if it["name"] == "fence"}
assert windows == {'a"b\\c\n\t</script>\ufffd'}, windows
assert any(it["cat"] == "wait" for it in slices)

# A viewer drops the slices of a thread that overlap without nesting.
open_until: dict[tuple[int, int], list[int]] = {}
for it in sorted(slices, key=lambda it: (it["ts"], -it["dur"])):
    start, length = round(it["ts"] * 1000), round(it["dur"] * 1000)
    ends = [end for end in open_until.get((it["pid"], it["tid"]), []) if end > start]
    assert start >= 0 and all(start + length <= end for end in ends), it
    open_until[it["pid"], it["tid"]] = [*ends, start + length]
