"""Its threads use DOTS's functions by their own names. `steps` fails until it is resumed."""

from dots import checkpoint, dots_fork, dots_join, fork, join, state


def square(n):
    return n * n


@fork
def total(n):
    print("computing")
    return sum(join([dots_fork(square, each) for each in range(n)])) + dots_join(dots_fork(abs, 1))


@fork
def steps():
    done = state([])
    print("from", len(done))
    done.append(1)
    return checkpoint() and 1 / (len(done) - 1)


print(join(total(4)))
print(join(steps()))
