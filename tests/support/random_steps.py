"""Random torch programs of one node a step, on several streams and with temporaries whose memory is reused."""

import torch

SHAPE = (8, 8)
# By kind: the operand that an edit changes, and the step's work on two earlier values and its number.
KINDS = {
    "mul": ("other", lambda a, b, k: a * k),
    "add": ("other", lambda a, b, k: a + k),
    "axpy": ("alpha", lambda a, b, k: torch.add(a, b, alpha=k)),
    "sub": ("other", lambda a, b, k: a.t() - k),
    "clamp": ("max", lambda a, b, k: a.clamp(-9.5, k)),
    "matmul": (None, lambda a, b, k: a @ b),
    "scale_in_place": ("other", lambda a, b, k: a.mul_(k)),
}


class Steps:
    """Each round forks into two streams, and joins them. `inputs`, `numbers` and `skipped` may be changed."""

    def __init__(self, rounds):
        self.rounds, self.side = rounds, torch.cuda.Stream()
        self.kinds = [kind for chains in rounds for kind in (*chains[0], *chains[1], "axpy")]
        self.numbers = [0.25 + index / 16 for index in range(len(self.kinds))]
        self.inputs, self.skipped = [self.new_input(), self.new_input()], set()

    @staticmethod
    def new_input():
        return torch.rand(SHAPE, device="cuda") / 4

    def refill(self):
        for tensor in self.inputs:
            tensor.copy_(self.new_input())

    def run(self, hear=lambda value: None):
        indices, main = iter(range(len(self.kinds))), torch.cuda.current_stream()

        def chain(kinds, value, other):
            for kind, index in zip(kinds, indices, strict=False):
                value = value if index in self.skipped else KINDS[kind][1](value, other, self.numbers[index])
                hear(value)
            return value

        value = self.inputs[0]
        for left, right in self.rounds:
            self.side.wait_stream(main)
            with torch.cuda.stream(self.side):
                aside = chain(left, value, self.inputs[1])
            value = chain(right, value.view(-1).view(SHAPE) if value.is_contiguous() else value, self.inputs[0]), value
            main.wait_stream(self.side)
            value = chain(["axpy"], value[0], aside)
        return value

    def intermediates(self):
        found = []
        self.run(lambda value: found.append(value.cpu().numpy()))
        return found


def random_steps(random):
    def chain():
        # The first step makes a new tensor, so that none in place writes an input.
        return [random.choice(list(KINDS)[:-1]), *random.choices(list(KINDS), k=random.randint(1, 2)), "scale_in_place"]

    return Steps([(["matmul", *chain()], chain()), *((chain(), chain()) for _ in range(2))])
