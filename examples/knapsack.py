"""Branch and bound: splits when a slot is idle, shares its best packing, and survives a kill."""

import random
import sys

import dots

Item = tuple[int, int]  # Value and weight.
Node = tuple[int, int, tuple[int, ...]]  # The next item, the room left, and the items taken.
Packing = tuple[int, tuple[int, ...]]  # Its value, and the items taken.

# A message is a whole packing, not just its value. A thread that prunes by a bound thus returns
# the packing behind it, even if the thread that found it is killed.
packings: dots.Channel[Packing] = dots.Channel("packings")


def bound(items: list[Item], index: int, room: int) -> float:
    total = 0
    for value, weight in items[index:]:
        if weight > room:
            return total + value * room / weight
        total, room = total + value, room - weight
    return total


@dots.fork
def search(items: list[Item], start: Node) -> Packing:
    stack: list[Node] = dots.state([start])
    given: list[Node] = dots.state([], key="given")
    best: list[Packing] = dots.state([(0, ())], key="best")
    helpers = [search(items, node) for node in given]  # After a crash, these resume too.
    steps = 0
    while stack:
        index, room, taken = stack.pop()
        value = sum(items[each][0] for each in taken)
        if value > best[0][0]:
            best[0] = value, taken
            packings.send(best[0])
        if index < len(items) and value + bound(items, index, room) >= best[0][0] + 1:
            stack.append((index + 1, room, taken))
            if items[index][1] <= room:
                stack.append((index + 1, room - items[index][1], (*taken, index)))
        if (steps := steps + 1) % 5000 == 0:
            best[0] = max(best + packings.receive())
            if len(stack) > 1 and dots.idle_slots():
                given.append(stack.pop(0))  # The oldest node holds the most work.
                helpers.append(search(items, given[-1]))
                dots.checkpoint()
            dots.checkpoint(every=0.5)
    return max(best + dots.join(helpers))


def generate(count: int) -> tuple[list[Item], int]:
    weights = sorted(random.Random(1).sample(range(100, 1000), count))
    return [(weight + 100, weight) for weight in weights], sum(weights) // 2


if __name__ == "__main__":
    items, room = generate(int(sys.argv[1]) if len(sys.argv) > 1 else 45)
    print(dots.join(search(items, (0, room, ())))[0])
