"""Random programs on HIP's streams, events, pools and graphs: a legal one, and its twin that is one edge short."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from random import Random

from oracle import (
    BUILT_IN,
    DEVICE_KINDS,
    PINNED_KINDS,
    Oracle,
    Program,
    Statement,
    verdict,
)

PER_THREAD = 2
COPIES = ["plain", "with-stream", "2d", "3d", "async", "async", "async", "2d-async", "3d-async", "driver-async"]
FILLS = ["plain", "d32", "2d", "3d", "async", "async", "d16-async", "2d-async", "3d-async"]


class Invalid(Exception):
    """Some release of HIP would refuse what was being made."""


class Generator:
    def __init__(self, random: Random) -> None:
        self.random, self.numbers = random, count(10)
        self.program: Program = []
        self.devices = [0, 0, 1] if random.random() < 0.3 else [0]
        self.streams = {
            it: BUILT_IN[it] for it in BUILT_IN if BUILT_IN[it][1] in self.devices and random.random() < 0.6
        }
        self.kinds: dict[int, str] = {}
        self.events: dict[int, int] = {}
        for _ in range(random.randint(2, 4)):
            self.new_stream()
        for kind in [
            "device0",
            "device0",
            *random.choices([f"device{it}" for it in self.devices] + [*PINNED_KINDS[:3], "pageable"], k=3),
        ]:
            self.kinds[number := next(self.numbers)] = kind
            self.program.append(("buffer", number, kind))

    def new_stream(self) -> None:
        stream, kind = next(self.numbers), self.random.choice(["blocking", "nonblocking", "nonblocking"])
        self.streams[stream] = (kind, self.random.choice(self.devices))
        self.program.append(("stream", stream, *self.streams[stream]))

    def stream(self, device: int | None = None) -> int | None:
        fitting = [it for it, (_, on) in self.streams.items() if device in (None, on)]
        return self.random.choice(fitting) if fitting else None

    def pair(self, *without: str) -> list[int]:
        return self.random.sample([it for it, kind in self.kinds.items() if kind not in without], 2)

    def event(self, device: int, is_new: bool = False) -> int:
        old = [it for it, on in self.events.items() if on == device]
        if old and not is_new and self.random.random() < 0.4:
            return self.random.choice(old)
        event = next(self.numbers)
        if not is_new:
            self.events[event] = device
        self.program.append(("event", event, device, self.random.randrange(4)))
        return event

    def waits(self, earlier: int, later: int | None) -> Program:
        """One of the ways to put what a stream has been given before another's work, or the host's."""
        device, form = {**BUILT_IN, **self.streams}[earlier][1], self.random.randrange(3)
        way = self.random.choice(
            ["stream", "stream", "event", "device"] + ["wait", "wait", "wait", "value"] * (later is not None)
        )
        if way == "stream":
            return [("sync", earlier, form)]
        if way == "device":
            return [("sync_device", device, form)]
        # HIP 5.2 crashes if a value is given the per-thread stream.
        if way == "value" and PER_THREAD not in (earlier, later):
            word = next(self.numbers)
            return [("write_value", earlier, word), ("wait_value", later, word)]
        event = self.event(device)
        return [("record", earlier, event), ("wait", later, event) if way != "event" else ("sync_event", event, form)]

    def add(self, statements: Program, stream: int | None) -> bool:
        """Adds the statements behind as many waits as they need, or gives up."""
        waits: Program = []
        for _ in range(5):
            races = Oracle(self.program + waits + statements).races()
            if not races:
                self.program += waits + statements
                return True
            earlier = self.random.choice(races).earlier_stream
            if earlier is None or earlier == stream or earlier not in self.streams:
                break
            waits += self.waits(earlier, stream)
        return False

    def step(self) -> None:
        random, stream = self.random, self.stream()
        assert stream is not None
        kind, device = self.streams[stream]
        foreign = ("block",) * device
        action = random.choices(list(ACTIONS), list(ACTIONS.values()))[0]
        if random.random() < 0.05 and stream != PER_THREAD and action in ("kernel", "copy"):
            prefix: Program = [("on_thread",)]
        else:
            prefix = []
        if action == "kernel":
            self.add([*prefix, ("kernel", stream, *self.pair("pageable", *foreign), random.randrange(2))], stream)
        elif action == "copy":
            form = random.choice([it for it in COPIES if kind == "null" or it.endswith(("async", "stream"))])
            to, source = self.pair(*foreign)
            ends = {self.kinds[to], self.kinds[source]}
            # HIP 5.2 makes a 2D or 3D copy in pageable memory without regard to its stream.
            if not (ends == {"pageable"} and "d" in form.split("-")[0]):
                self.add([*prefix, ("copy", stream, to, source, form)], stream if ends & set(DEVICE_KINDS) else None)
        elif action == "fill":
            form = random.choice([it for it in FILLS if kind == "null" or it.endswith("async")])
            self.add([("fill", stream, self.pair("pageable", *foreign)[0], form)], stream)
        elif action == "host":
            hosts = [it for it, memory in self.kinds.items() if memory in PINNED_KINDS]
            if hosts:
                self.add([("host", *random.sample([random.choice(hosts), -1], 2))], None)
        elif action == "wait":
            self.program += self.waits(stream, self.stream())
        elif action == "callback":
            self.program.append(("callback", stream, random.randrange(2)))
        elif action == "sleep":
            self.program.append(("sleep", random.choice([50, 500, 3000, 8000])))
        elif action == "burst":
            # The burst's kernels touch nothing, and the record stands for their place in the stream.
            self.program += [
                ("burst", stream, random.choice([5, 40, 130])),
                ("record", stream, self.event(device, is_new=True)),
            ]
        elif action == "destroy" and stream not in BUILT_IN and all(it[0] != "allocate" for it in self.program):
            # HIP 5.2 would never return from this if a pool held memory.
            self.program += [("sync", stream, 0), ("destroy", stream)]
            del self.streams[stream]
            self.new_stream()
        elif action == "allocate" and device == 0 and stream not in BUILT_IN:
            # HIP 5.2's pools crash on the default streams.
            self.kinds[block := next(self.numbers)] = "block"
            self.program += [("allocate", stream, block)]
            for first_user in (self.stream(0), stream):
                if self.add([("fill", first_user, block, "async")], first_user):
                    break
        elif action == "free" and device == 0 and stream not in BUILT_IN:
            for block in [it for it, memory in self.kinds.items() if memory == "block"][:1]:
                if self.add([("free", stream, block)], stream):
                    del self.kinds[block]
        elif action == "gate":
            self.gate(stream)
        elif action in ("graph", "capture") and device == 0 and stream not in BUILT_IN:
            with suppress(Invalid):
                self.launch(stream, self.graph(True) if action == "graph" else self.capture(stream))

    def spoiled(self) -> Iterator[Program]:
        return changes(self.program, self.random)

    def gate(self, stream: int) -> None:
        """A stream is told to wait for a value, and is given work, before another is told to write it."""
        other, word = self.stream(), next(self.numbers)
        if other is not None and other != stream and self.streams[stream][0] == self.streams[other][0] == "nonblocking":
            kernel = ("kernel", stream, *self.pair("pageable", "block", *PINNED_KINDS), 0)
            self.add([("wait_value", stream, word), kernel, ("write_value", other, word)], stream)

    def in_graph(self) -> list[int]:
        """Two buffers that a graph's node may use, of which one is a GPU's."""
        first = self.pair("pageable", "block", "device1", *PINNED_KINDS)[0]
        second = next(it for it in self.pair("pageable", "block", "device1") if it != first)
        return self.random.sample([first, second], 2)

    def graph(self, is_outer: bool) -> int:
        random, graph = self.random, next(self.numbers)
        nodes: list[Statement] = []
        for _ in range(random.randint(2, 5)):
            kind = random.choice(
                ["kernel"] * 5
                + ["copy", "copy3d", "fill", "empty"]
                + ["child", "callback", "record", "wait"] * is_outer
            )
            to, source = self.in_graph()
            if kind == "child":
                to = self.graph(False)
            elif kind == "record":
                to = self.event(0, is_new=True)
            elif kind == "wait":
                to, recorder = self.event(0, is_new=True), self.stream(0)
                self.program.append(("record", recorder, to))
            nodes.append((kind, to, -1 if kind == "fill" else source))
        self.program.append(("graph", graph))
        for index, node in enumerate(nodes):
            self.program.append(("node", graph, *node))
            for earlier in reversed(range(index)):
                edge = [("edge", graph, earlier, index)]
                if random.random() < 0.1 or self.inner_races(graph, edge) < self.inner_races(graph, []):
                    self.program += edge
        return graph

    def inner_races(self, graph: int, more: Program) -> int:
        building = [it for it in self.program if it[0] in ("buffer", "graph", "node", "edge")]
        return len(Oracle([*building, *more, ("instantiate", graph, 0), ("launch", 0, graph)]).races())

    def capture(self, origin: int) -> int:
        random, graph = self.random, next(self.numbers)
        # HIP 5.2 never lets a branch's stream leave the capture, so each is new.
        others = [next(self.numbers) for _ in range(random.randrange(3))]
        self.program += [("stream", it, "nonblocking", 0) for it in others]
        streams, body = [origin, *others], list[Statement]()
        users: list[tuple[int, int, int]] = []

        # The nodes that each stream's next one will depend on.
        last: dict[int, set[int]] = {it: set() for it in streams}

        def edge(earlier: int, later: int) -> Program:
            # HIP 5.7 refuses a node that is given one dependency twice.
            if last[earlier] <= last[later] and not is_joining:
                return []
            if last[earlier] & last[later]:
                raise Invalid
            last[later] |= last[earlier]
            event = self.event(0, is_new=True)
            return [("record", earlier, event), ("wait", later, event)]

        is_joining = False
        for turn in range(random.randint(3, 6)):
            # HIP 5.2 needs a node before a fork, and one on each branch.
            stream = streams[turn] if turn < len(streams) else random.choice(streams)
            if 0 < turn < len(streams):
                body += edge(origin, stream)
            to, source = self.in_graph()
            for other in {it for it, wrote, read in users if it != stream and (to in (wrote, read) or source == wrote)}:
                # HIP 7 crashes if two branches wait for each other, so one way leads through the origin.
                is_direct = origin in (other, stream) or other < stream
                body += edge(other, stream) if is_direct else edge(other, origin) + edge(origin, stream)
            users.append((stream, to, source))
            last[stream] = {turn}
            body.append(
                random.choice(
                    [("kernel", stream, to, source, 0)] * 2
                    + [("copy", stream, to, source, "async"), ("fill", stream, to, "async")]
                )
            )
        is_joining = True
        for stream in others:
            body += edge(stream, origin)
        # HIP 5.2 needs a node after the join.
        self.program += [
            ("begin_capture", origin),
            *body,
            ("kernel", origin, *self.in_graph(), 0),
            ("end_capture", origin, graph),
        ]
        return graph

    def launch(self, stream: int, graph: int) -> None:
        random = self.random
        self.program.append(("instantiate", graph, random.randrange(2)))
        nodes = [it[2:] for it in self.program if it[:2] == ("node", graph)]
        is_cloned = self.program[-1][2]
        if not self.add([("launch", stream, graph)], stream):
            return
        for kind, event, _ in nodes:
            if kind == "record":
                self.program.append(("wait", self.stream(), event))
        kernels = [index for index, node in enumerate(nodes) if node[0] == "kernel"]
        if kernels and not is_cloned and random.random() < 0.5:
            update = ("set_kernel", graph, random.choice(kernels), *self.in_graph(), 0)
            self.add([("sync", stream, 0), update, ("launch", stream, graph)], stream)
        elif random.random() < 0.3:
            # HIP 5.2 corrupts its heap if a host node is launched while its last launch is running.
            pause: Program = [("sync", stream, 0)] if any(it[0] == "callback" for it in nodes) else []
            self.add([*pause, ("launch", stream, graph)], stream)


ACTIONS = {
    "kernel": 24, "copy": 16, "fill": 6, "host": 4, "wait": 3, "callback": 1, "sleep": 4, "burst": 2, "destroy": 2,
    "allocate": 3, "free": 4, "gate": 3, "graph": 3, "capture": 3,
}  # fmt: skip


def changes(program: Program, random: Random) -> Iterator[Program]:
    """The program with one of its waits or edges left out, or spoiled, in a random order."""
    kept, joined = set(), set()
    for index, (name, *arguments) in enumerate(program):
        # A capture is invalid without its forks and joins.
        if name == "begin_capture":
            joined = {arguments[0]}
        elif name == "wait" and joined and arguments[0] not in joined:
            joined.add(arguments[0])
            kept.add(index)
        elif name == "end_capture":
            kept |= set(range(index - 1 - 2 * (len(joined) - 1), index))
            joined = set()
    removable = ("sync", "sync_event", "sync_device", "wait", "wait_value", "edge", "poll", "hold")
    indices = [index for index, it in enumerate(program) if it[0] in removable and index not in kept]
    for index in random.sample(indices, len(indices)):
        # A wait that leads to a pause instead shows whether a verdict depends on timing.
        instead: Program = random.choice([[], [("sleep", 5000)]])
        yield program[:index] + instead + program[index + 1 :]


def twins(seed: int, make: Callable[[Random], Generator] = Generator) -> list[tuple[Program, str]]:
    """A legal program and a wrong one, each with its verdict."""
    random = Random(seed)
    while True:
        generator = make(random)
        for _ in range(random.randint(6, 20)):
            generator.step()
        for wrong in generator.spoiled():
            if (expected := verdict(wrong)) in ("warning", "error"):
                return [(generator.program, "silent"), (wrong, str(expected))]
