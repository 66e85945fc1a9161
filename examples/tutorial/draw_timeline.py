#!/usr/bin/env python3
"""Draws the picture in the README. Usage: draw_timeline.py TRACE > docs/timeline.svg

TRACE is what `doorbell run --trace` wrote for streams.hip. Perfetto shows the same file, with zoom.
"""

import html
import json
import re
import sys

LEFT, WIDTH, ROW = 150, 690, 46

with open(sys.argv[1]) as file:
    events = json.load(file)
rows = {event["tid"]: event["args"]["name"] for event in events if event.get("name") == "thread_name"}
top = {tid: 14 + ROW * index for index, tid in enumerate(rows)}

# Steps are spaced evenly, since most take microseconds and a few take milliseconds.
times = sorted(event["ts"] for event in events if event["ph"] in "BE")


def x(time):
    return LEFT + WIDTH * sum(other < time for other in times) // len(times)


height = ROW * len(rows) + 10
print(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 860 {height}" font-family="sans-serif" font-size="11">')
print(f'<rect width="860" height="{height}" fill="white"/>')
print('<marker id="tip" viewBox="0 0 6 6" refX="6" refY="3" markerWidth="6" orient="auto"><path d="M0 0 6 3 0 6z" fill="#555"/></marker>')
for tid, name in rows.items():
    print(f'<text x="6" y="{top[tid] + 16}" font-size="12">{html.escape(name)}</text>')
    print(f'<path d="M{LEFT - 4} {top[tid] + 12}H850" stroke="#ddd"/>')

begun, sources = {}, {}
for event in sorted((event for event in events if event["ph"] in "BEsf"), key=lambda event: event["ts"]):
    tid, time = event["tid"], event["ts"]
    if event["ph"] == "B":
        begun.setdefault(tid, []).append(event)
    elif event["ph"] == "E":
        first = begun[tid].pop()
        is_work, start = "args" in first, x(first["ts"])
        colour = "#8ecae6" if is_work else "#ffd9a0"
        print(f'<rect x="{start}" y="{top[tid]}" width="{x(time) - start}" height="24" rx="3" fill="{colour}"><title>{html.escape(first["name"])}</title></rect>')
        print(f'<text x="{start}" y="{top[tid] + (36 if is_work else -3)}">{html.escape(re.split("[ (-]", first["name"])[0])}</text>')
    elif event["ph"] == "s":
        sources[event["id"]] = event
    elif source := sources.get(event["id"]):
        print(f'<path d="M{x(source["ts"])} {top[source["tid"]] + 12} {x(begun[tid][-1]["ts"])} {top[tid] + 12}" stroke="#555" marker-end="url(#tip)"/>')
print("</svg>")
