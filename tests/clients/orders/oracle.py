"""A plain statement of the order that HIP promises, which shares nothing with the checker.

A program is a list of statements, each a tuple. `interpreter.hip` runs the same statements on HIP.
The oracle draws every edge that the manual's table gives, and asks whether a path joins each pair of
accesses that conflict.
"""

from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

Statement = tuple[Any, ...]
Program = list[Statement]

# Streams 0 and 1 are the null streams of the two devices, and 2 is the first device's per-thread one.
BUILT_IN = {0: ("null", 0), 1: ("null", 1), 2: ("blocking", 0)}
DEVICE_KINDS = {"device0": 0, "device1": 1, "block": 0}
# A vector is registered too, and starts and ends inside pages.
PINNED_KINDS = ("pinned", "registered", "managed", "vector")
# A statement that names no bytes uses the first page of a buffer. Sets of bytes have a bit for each.
PAGE, BUFFER_SIZE = 4096, 3 * 4096
FIRST_PAGE = (1 << PAGE) - 1


def span(start: int, width: int, stride: int, count: int) -> int:
    return sum(((1 << width) - 1) << (start + index * stride) for index in range(count))


@dataclass
class Graph:
    nodes: list[Statement] = field(default_factory=list)
    edges: list[tuple[int, int]] = field(default_factory=list)


@dataclass(frozen=True)
class Race:
    earlier_stream: int | None
    # It is in memory that HIP knows, so doorbell sees every byte of it.
    is_certain: bool


class Oracle:
    """With `customs`, customary waits order too. With `callbacks`, so does every callback."""

    def __init__(self, program: Program, customs: bool = False, callbacks: bool = False) -> None:
        self.customs, self.callbacks = customs, callbacks
        self.before: list[list[int]] = [[]]
        self.host = 0
        self.streams = dict(BUILT_IN)
        self.last: dict[int, int] = {}
        self.kinds: dict[int, str] = {}
        self.events: dict[int, int] = {}
        # By word: the nodes of its write and of its wait.
        self.words: dict[int, dict[str, int]] = {}
        self.graphs: dict[int, Graph] = {}
        self.executables: dict[int, Graph] = {}
        # While capturing: the graph, and the nodes that each stream and event in it stands for.
        self.capture = Graph()
        self.captured: dict[tuple[str, int], list[int]] = {}
        # Each as its node, buffer, whether it writes, its stream, and its bytes.
        self.accesses: list[tuple[int, int, bool, int | None, int]] = []
        for name, *arguments in program:
            if name in ("kernel", "copy", "fill", "record", "wait") and self.captures(name, arguments):
                continue
            getattr(self, "do_" + name)(*arguments)

    def node(self, *before: int | None) -> int:
        self.before.append([it for it in before if it is not None])
        return len(self.before) - 1

    def tails(self, device: int, *kinds: str) -> list[int]:
        return [
            node for it, node in self.last.items() if self.streams[it][1] == device and self.streams[it][0] in kinds
        ]

    def enqueue(self, stream: int) -> int:
        kind, device = self.streams[stream]
        others = {"null": ("blocking",), "blocking": ("null",), "nonblocking": ()}[kind]
        self.last[stream] = self.node(self.host, self.last.get(stream), *self.tails(device, *others))
        return self.last[stream]

    def wait_on_host(self, *nodes: int | None) -> None:
        self.host = self.node(self.host, *nodes)

    def touch(self, node: int, stream: int | None, to: int, source: int, used: int = FIRST_PAGE) -> None:
        for buffer, writes in ((to, True), (source, False)):
            if buffer >= 0:
                self.accesses.append((node, buffer, writes, stream, used))

    def is_on_host(self, *buffers: int) -> bool:
        return all(self.kinds[it] not in DEVICE_KINDS for it in buffers)

    def do_stream(self, stream: int, kind: str, device: int) -> None:
        self.streams[stream] = (kind, device)

    def do_buffer(self, buffer: int, kind: str) -> None:
        self.kinds[buffer] = kind

    def do_kernel(self, stream: int, to: int, source: int, _form: int) -> None:
        self.touch(self.enqueue(stream), stream, to, source)

    def do_copy(self, stream: int, to: int, source: int, form: str) -> None:
        ends, device = (self.kinds[to], self.kinds[source]), self.streams[stream][1]
        gpus = [DEVICE_KINDS[it] for it in ends if it in DEVICE_KINDS]
        is_blocking = not form.endswith("async")
        if is_blocking and len(gpus) == 1 and gpus[0] != device and self.customs:
            self.do_sync(gpus[0], 0)
        self.touch(self.enqueue(stream), stream, to, source)
        if len(gpus) == 2:
            promised, customary = False, is_blocking and gpus[0] != gpus[1] and form in ("plain", "with-stream")
        elif is_blocking:
            promised, customary = True, False
        elif ends[1] == "pageable" and gpus:
            promised, customary = False, True
        else:
            promised, customary = "pageable" in ends, not gpus
        if promised or customary and self.customs:
            self.wait_on_host(self.last[stream])

    def do_fill(self, stream: int, to: int, form: str) -> None:
        self.touch(self.enqueue(stream), stream, to, -1)
        if not form.endswith("async") and self.is_on_host(to):
            self.wait_on_host(self.last[stream])

    def do_host(self, to: int, source: int) -> None:
        self.do_touch(to, source, 36, 4, 4, 1, "loop")

    def do_touch(self, to: int, source: int, start: int, width: int, stride: int, count: int, _way: str) -> None:
        self.wait_on_host()
        self.touch(self.host, None, to, source, span(start, width, stride, count))

    def do_sweep(self, stream: int, to: int, source: int, *rest: Any) -> None:
        """A kernel that touches evenly spaced bytes. It may release a word once it has."""
        start, width, stride, count, _route, _extra, word = rest
        self.touch(self.enqueue(stream), stream, to, source, span(start, width, stride, count))
        if word >= 0:
            self.words.setdefault(word, {})["write"] = self.last[stream]

    def do_part(self, stream: int, to: int, source: int, start: int, width: int, stride: int, count: int) -> None:
        """An asynchronous copy between evenly spaced bytes and a GPU."""
        self.touch(self.enqueue(stream), stream, to, source, span(start, width, stride, count))

    def do_release(self, stream: int, word: int, _form: str) -> None:
        self.do_write_value(stream, word)

    def do_poll(self, word: int, _form: str) -> None:
        self.wait_on_host(self.words[word]["write"])

    def do_hold(self, stream: int, word: int, _form: str) -> None:
        self.do_wait_value(stream, word)

    def do_set(self, word: int, _form: str) -> None:
        self.wait_on_host()
        self.words.setdefault(word, {})["write"] = self.host

    def do_record(self, stream: int, event: int) -> None:
        self.events[event] = self.enqueue(stream)

    def do_wait(self, stream: int, event: int) -> None:
        self.last[stream] = self.node(self.host, self.last.get(stream), self.events.get(event))

    def do_sync(self, stream: int, _form: int) -> None:
        kind, device = self.streams[stream]
        self.wait_on_host(self.last.get(stream), *(self.tails(device, "blocking") if kind == "null" else []))

    def do_sync_event(self, event: int, _form: int) -> None:
        self.wait_on_host(self.events.get(event))

    def do_sync_device(self, device: int, _form: int) -> None:
        self.wait_on_host(*self.tails(device, "null", "blocking", "nonblocking"))

    def do_destroy(self, stream: int) -> None:
        if self.customs:
            self.wait_on_host(self.last.get(stream))

    def do_callback(self, stream: int, _form: int) -> None:
        self.enqueue(stream)
        if self.callbacks:
            self.wait_on_host(self.last[stream])

    def do_write_value(self, stream: int, word: int) -> None:
        self.words.setdefault(word, {})["write"] = self.enqueue(stream)

    def do_wait_value(self, stream: int, word: int) -> None:
        self.words.setdefault(word, {})["wait"] = self.enqueue(stream)

    def do_allocate(self, stream: int, buffer: int) -> None:
        self.kinds[buffer] = "block"
        self.touch(self.enqueue(stream), stream, buffer, -1)

    do_free = do_allocate

    def do_graph(self, graph: int) -> None:
        self.graphs[graph] = Graph()

    def do_node(self, graph: int, *node: Any) -> None:
        self.graphs[graph].nodes.append(node)

    def do_edge(self, graph: int, earlier: int, later: int) -> None:
        self.graphs[graph].edges.append((earlier, later))

    def do_instantiate(self, graph: int, _is_cloned: int) -> None:
        self.executables[graph] = Graph(list(self.graphs[graph].nodes), self.graphs[graph].edges)

    def do_set_kernel(self, graph: int, index: int, to: int, source: int, _form: int) -> None:
        self.executables[graph].nodes[index] = ("kernel", to, source)

    def do_launch(self, stream: int, graph: int) -> None:
        self.last[stream] = self.run(self.executables[graph], self.enqueue(stream), stream)

    def run(self, graph: Graph, start: int, stream: int) -> int:
        ends: list[int] = []
        for index, (kind, first, second) in enumerate(graph.nodes):
            node = self.node(start, *(ends[earlier] for earlier, later in graph.edges if later == index))
            if kind == "child":
                node = self.run(self.graphs[first], node, stream)
            elif kind == "record":
                self.events[first] = node
            elif kind == "wait":
                node = self.node(node, self.events.get(first))
            elif kind == "callback" and self.callbacks:
                self.wait_on_host(node)
            elif kind in ("kernel", "copy", "copy3d", "fill"):
                self.touch(node, stream, first, second)
            ends.append(node)
        return self.node(start, *ends)

    def do_begin_capture(self, stream: int) -> None:
        self.capture, self.captured = Graph(), {("stream", stream): []}

    def do_end_capture(self, _stream: int, graph: int) -> None:
        self.graphs[graph], self.captured = self.capture, {}

    def captures(self, name: str, arguments: list[Any]) -> bool:
        """Puts a statement into the graph that is being captured, if it belongs there."""
        stream, event = ("stream", arguments[0]), ("event", arguments[1])
        if name == "wait" and event in self.captured:
            self.captured[stream] = self.captured.get(stream, []) + self.captured[event]
        elif stream not in self.captured:
            return False
        elif name == "record":
            self.captured[event] = self.captured[stream]
        else:
            index = len(self.capture.nodes)
            self.capture.nodes.append((name, arguments[1], -1 if name == "fill" else arguments[2]))
            self.capture.edges += [(earlier, index) for earlier in self.captured[stream]]
            self.captured[stream] = [index]
        return True

    def do_nothing(self, *_: Any) -> None:
        pass

    do_event = do_sleep = do_burst = do_on_thread = do_nothing

    def races(self) -> list[Race]:
        before = [list(it) for it in self.before]
        for word in self.words.values():
            if len(word) == 2:
                before[word["wait"]].append(word["write"])
        known: dict[int, int] = {}

        def ancestors(node: int) -> int:
            """A bit for it, and for each node that has a path to it."""
            if node not in known:
                known[node] = 1 << node
                for earlier in before[node]:
                    known[node] |= ancestors(earlier)
            return known[node]

        return [
            Race(one[3], self.kinds[one[1]] != "pageable")
            for one, other in combinations(self.accesses, 2)
            if one[1] == other[1] and (one[2] or other[2]) and one[4] & other[4]
            if not (ancestors(other[0]) >> one[0] & 1 or ancestors(one[0]) >> other[0] & 1)
        ]


def verdict(program: Program) -> str | None:
    """ "silent", "warning" or "error". None if it rests on pageable memory or on whether a callback has started."""
    promised = Oracle(program).races()
    if not promised:
        return "silent"
    if any(it.is_certain for it in Oracle(program, customs=True, callbacks=True).races()):
        return "error"
    is_covered = not Oracle(program, customs=True).races()
    is_seen = any(it.is_certain for it in Oracle(program, callbacks=True).races())
    return "warning" if is_covered and is_seen else None
