"""Random programs in which the host's own code shares bytes with work, by waits and by flags."""

from collections.abc import Iterator
from random import Random

from generator import PER_THREAD, Generator
from oracle import BUFFER_SIZE, PAGE, PINNED_KINDS, Oracle, Program, Statement

WAYS = ["loop", "loop", "libc", "string", "call", "vectored", "stdio"]
# How a kernel comes by its pointer, and what else it does.
ROUTES = ["argument", "table", "difference"]
EXTRAS = ["none", "none", "sum", "scalar", "print"]
RELEASES = ["atomic", "update", "fence", "value"]
POLLS = ["acquire", "timed", "update", "libc"]

# The first byte, the bytes of each element, the distance between elements, and their number.
Span = tuple[int, int, int, int]


class AccessGenerator(Generator):
    """With `has_large_bar`, the host touches a GPU's memory too."""

    def __init__(self, random: Random, has_large_bar: bool) -> None:
        super().__init__(random)
        self.shared: list[int] = []
        for kind in random.choices([*PINNED_KINDS, *["device0"] * 2 * has_large_bar], k=2):
            self.kinds[number := next(self.numbers)] = kind
            self.program.append(("buffer", number, kind))
            self.shared.append(number)
        self.spans: list[tuple[int, Span]] = []

    def place(self) -> tuple[int, Span]:
        """A buffer and some of its bytes, which are often those of an earlier access, or just beside them."""
        random = self.random
        if self.spans and random.random() < 0.7:
            buffer, (start, width, stride, count) = random.choice(self.spans[-3:])
            last = start + stride * (count - 1)
            chosen = random.choice(
                [
                    (start, width, stride, count),
                    (start + width, width, stride, count),
                    (last, width, width, 1),
                    (last + width - 1, 1, 1, random.choice([1, 64])),
                    (last + width, width, width, random.choice([1, 16, 700])),
                    (start - 8 * width, width, width, random.choice([8, 9])),
                ]
            )
        else:
            buffer, width = random.choice(self.shared), random.choice([1, 4, 4, 8])
            start = random.choice([0, PAGE - 16, PAGE, BUFFER_SIZE - 8, random.randrange(BUFFER_SIZE)]) // width * width
            chosen = (start, width, width * random.choice([1, 1, 1, 2, 4, 33]), random.choice([1, 7, 64, 1024, 3000]))
        start, width, stride, count = chosen
        count = min(count, (BUFFER_SIZE - start - width) // stride + 1)
        if start < 0 or count < 1:
            return self.place()
        self.spans.append((buffer, (start, width, stride, count)))
        return self.spans[-1]

    def ends(self) -> Statement:
        buffer, span = self.place()
        return (*self.random.sample([buffer, -1], 2), *span)

    def touch(self) -> Statement:
        return ("touch", *self.ends(), self.random.choice(WAYS))

    def sweep(self, stream: int, word: int = -1) -> Statement:
        return ("sweep", stream, *self.ends(), self.random.choice(ROUTES), self.random.choice(EXTRAS), word)

    def waits(self, earlier: int, later: int | None) -> Program:
        form, word = self.random.choice(RELEASES), next(self.numbers)
        if self.random.random() < 0.6 or earlier == PER_THREAD:
            return super().waits(earlier, later)
        return [("release", earlier, word, form), ("poll", word, self.random.choice(POLLS))]

    def step(self) -> None:
        random, stream = self.random, self.stream()
        assert stream is not None
        action = random.choices(["touch", "sweep", "part", "flag", "hold", "other"], [8, 6, 3, 1, 1, 2])[0]
        if action == "touch":
            self.add([*[("on_thread",)] * (random.random() < 0.1), self.touch()], None)
        elif action == "sweep":
            self.add([self.sweep(stream)], stream)
        elif action == "part":
            to, source, start, width, stride, count = self.ends()
            rows = (
                (start, width * count, width * count, 1) if width == stride else (start, width, stride, min(count, 64))
            )
            self.add([("part", stream, to, source, *rows)], stream)
        elif action == "flag":
            word = next(self.numbers)
            self.add([self.sweep(stream, word), ("poll", word, random.choice(POLLS))], stream)
        elif action == "hold" and stream != PER_THREAD:
            self.hold(stream)
        else:
            super().step()

    def hold(self, stream: int) -> None:
        """Work is given to a stream that waits for the host, which touches its memory before it lets it go."""
        word, random = next(self.numbers), self.random
        block: Program = [("hold", stream, word, random.choice(["atomic", "volatile", "update", "value"]))]
        block += [self.sweep(stream), self.touch(), ("set", word, random.choice(["store", "exchange"]))]
        if not Oracle(self.program + block).races():
            self.program += block

    def spoiled(self) -> Iterator[Program]:
        program = self.program
        for index, statement in enumerate(program):
            if statement[0] == "set" and self.random.random() < 0.5:
                yield [*program[: index - 1], statement, program[index - 1], *program[index + 1 :]]
        yield from super().spoiled()
