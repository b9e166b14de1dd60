"""What a thread on a card costs, beside the plain call. It needs a card, and PyTorch for it.

Each slot has started CUDA before it is timed, and the answers are checked.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

import dots
import harness

ROUNDS = 3
SHARES = 4

model: Any = None


def tiny(number: int) -> float:
    return float(torch.full((4,), number, device="cuda").sum())


def add(tensor: torch.Tensor, number: int) -> torch.Tensor:
    return tensor + number


def infer(number: int) -> float:
    with torch.no_grad():
        return float(model(torch.full((64, 5000), float(number), device="cuda")).sum())


def train(seed: int) -> float:
    torch.manual_seed(seed)
    net = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 1)).cuda()
    optimiser, x = torch.optim.Adam(net.parameters()), torch.randn(256, 64, device="cuda")
    for _ in range(500):
        optimiser.zero_grad()
        (loss := (net(x) - x.sum(1, keepdim=True)).square().mean()).backward()
        optimiser.step()
    return loss.item()


def timed(run: Callable[[range], object], calls: int) -> tuple[float, list[object]]:
    """Gives the seconds for one call, and the answers. No round repeats a call of another."""
    times, answers = [], []
    for first in range(0, (ROUNDS + 1) * calls, calls):
        start = time.perf_counter()
        answers.append(run(range(first, first + calls)))
        times.append((time.perf_counter() - start) / calls)
    return statistics.median(times[1:]), answers


def compare(
    name: str, function: Any, calls: int, run: Callable[[Any, range], object], gpu: float = 1
) -> list[str]:
    """`run` gets a function that makes the calls with given arguments, and their numbers."""
    forked = dots.fork(function, resources={"gpu": gpu})
    plain_s, expected = timed(lambda x: run(lambda given: [function(*y) for y in given], x), calls)
    with tempfile.TemporaryDirectory() as folder, dots.local(slots=SHARES, dir=folder):
        dots_s, answers = timed(lambda x: run(lambda given: list(forked.starmap(given)), x), calls)
    assert answers == expected, name
    return [name, f"{plain_s * 1000:.3g}", f"{dots_s * 1000:.3g}"]


def main() -> None:
    global model
    if not torch.cuda.is_available():
        return print("This host has no card.")
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(5000, 5000) for _ in range(4))).cuda()
    large = torch.randn(250_000_000, device="cuda")

    def together(call: Any, numbers: range) -> object:
        return call(zip(numbers))

    def in_turn(call: Any, numbers: range) -> object:
        return [call([(each,)]) for each in numbers]

    def there_and_back(call: Any, numbers: range) -> object:
        return float(call([(large, numbers[0])])[0].sum())

    rows = [
        compare("A tiny call, one at a time", tiny, 100, in_turn),
        compare("A tiny call, in a map", tiny, 500, together),
        compare("1 GB on the card, there and back", add, 1, there_and_back),
        compare("A call that uses a global model of 400 MB", infer, 8, together),
        compare("A small training, on the whole card", train, 4, together),
        compare(f"The same, on 1/{SHARES} of it", train, 8, together, gpu=1 / SHARES),
    ]
    print(torch.cuda.get_device_name())
    harness.show(["Milliseconds for each call", "Plain", "DOTS"], rows)


if __name__ == "__main__":
    main()
