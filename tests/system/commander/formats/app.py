"""The program that wrote the state folders beside it. Editing it would change its keys."""

import dots


@dots.fork
def square(n):
    print("computed")
    return {"square": n * n}


@dots.fork
def large():
    print("computed")
    return b"blob" * 33_000


@dots.fork
def count():
    state = dots.state({"step": 0})
    if not state["step"]:
        state["step"] = 41
        dots.checkpoint()
        raise RuntimeError("stopped, with a checkpoint")
    return state["step"] + 1


print(dots.join([square(2), square(3)]), len(dots.join(large())), dots.join(count()))
