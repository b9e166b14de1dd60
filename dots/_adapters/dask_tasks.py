"""Turns the tasks that Dask submits into calls that have the same key in every run.

Dask names each `delayed` call at random, and a task refers to its inputs by their names:

    Task("add-3f9c", add, TaskRef("load-77e1"), 5)   with   {"load-77e1": 2}

The names say only which value goes where, so the values are put in their places, and what is forked
is `add(2, 5)`. A task that Dask has fused from several becomes a list of numbered steps. A task of
a shape that is not known here keeps its names, which costs a rerun and never a wrong result.
"""

import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

from dots._calls import identifying
from dots._calls.callees import function_name
from dots._calls.options import Options
from dots._program.clusters import current_parent
from dots._random.streams import Batch

Submit = Callable[..., Future[Any]]  # It takes what `Forker.fork` does.


class _Earlier(NamedTuple):
    """Stands for the result of an earlier step."""

    number: int


class _Step(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def inputs(self) -> list[int]:
        return [x.number for x in (*self.args, *self.kwargs.values()) if type(x) is _Earlier]


def submit_batch(
    submit: Submit, options: Options, function: Any, args: tuple[Any, ...]
) -> Future[Any] | None:
    """Returns what `function(*args)` would give, or None if that is to be submitted as it is.

    With a `version`, code is in no key, and only Dask's names tell one function from another.
    """
    local, spec = sys.modules["dask.local"], sys.modules.get("dask._task_spec")
    is_batch = function is getattr(local, "batch_execute_tasks", None) and len(args) == 1
    if not (is_batch and spec and options.version is None and {*map(len, args[0])} == {6}):
        return None
    # Dask's order rests on its names and on timing, so no task may get a generator unchanged.
    parent, batch = current_parent(), Batch(lazy=True)
    try:
        with identifying.forking_in(batch):
            futures = [_submit_task(submit, spec, *loads(x)) for _, x, _, loads, _, _ in args[0]]
    finally:
        identifying.close_batch(parent, batch)
    whole: Future[Any] = Future()
    others = threading.Semaphore(len(futures) - 1)

    def report(future: Future[Any], key: object, _: object, dumps: Any, *rest: Any) -> Any:
        task = lambda _: future.result(), None
        return local.execute_task(key, task, dumps, local.identity, *rest[1:])

    def on_done(_: Future[Any]) -> None:
        if not others.acquire(blocking=False):
            try:
                whole.set_result([report(x, *its) for x, its in zip(futures, args[0], strict=True)])
            except BaseException as error:
                whole.set_exception(error)

    whole.set_running_or_notify_cancel()
    for future in futures:
        future.add_done_callback(on_done)
    return whole


def _submit_task(submit: Submit, spec: Any, task: Any, inputs: Mapping[Any, Any]) -> Future[Any]:
    steps: list[_Step] = []
    try:
        result = _flatten(spec, task, inputs.__getitem__, steps)
    except (_UnknownShape, RecursionError):
        return submit(task, (inputs,), {})
    if not steps:  # It only passes its inputs on.
        (known := Future[Any]()).set_result(result)
        return known
    must_run = any(_is_shuffle_store(x) for f, a, k in steps for x in (f, *a, *k.values()))
    if len(steps) == 1 and type(result) is _Earlier:
        return submit(*steps[0], must_run=must_run)
    name = function_name(steps[-1].function, current_parent())
    return submit(_run, (steps, result), {}, name=name, must_run=must_run)


def _is_shuffle_store(value: object) -> bool:
    """A shuffle through the disk makes a `partd` store, and its tasks append to that.

    Two shuffles make theirs by equal calls, and equal partitions must both be appended.
    """
    kind = value if isinstance(value, type) else type(value)
    return "partd" in f"{kind.__module__}.{kind.__name__}"


class _UnknownShape(Exception):
    pass


def _flatten(spec: Any, node: Any, value_of: Callable[[Any], Any], steps: list[_Step]) -> Any:
    """Adds the node's calls to the steps. Returns its value, or what stands for that."""
    kind = type(node)
    if isinstance(node, spec.TaskRef):
        return value_of(node.key)
    if not isinstance(node, spec.GraphNode):
        return node
    if kind is spec.Alias:
        return value_of(node.target)
    if kind is spec.DataNode:
        return node.value
    if kind.__call__ is not spec.Task.__call__:
        raise _UnknownShape
    args = tuple([_flatten(spec, each, value_of, steps) for each in node.args])
    kwargs = {name: _flatten(spec, each, value_of, steps) for name, each in node.kwargs.items()}
    if node.func is getattr(spec, "_execute_subgraph", None):
        return _flatten_graph(spec, args, steps)
    step = _Step(node.func, args, kwargs)
    if isinstance(node, spec.NestedContainer) and not step.inputs():
        return node.func(*args, **kwargs)
    steps.append(step)
    return _Earlier(len(steps) - 1)


def _flatten_graph(spec: Any, args: tuple[Any, ...], steps: list[_Step]) -> Any:
    graph, output, names, *values = args
    if type(graph) is not dict or len(names) != len(values):
        raise _UnknownShape
    known = dict(zip(names, values, strict=True))

    def value_of(key: object) -> Any:
        if key not in known:
            if key not in graph:
                raise _UnknownShape
            known[key] = _flatten(spec, graph[key], value_of, steps)
        return known[key]

    result = value_of(output)
    if not known.keys() >= graph.keys():  # Dask would make those calls too.
        raise _UnknownShape
    return result


def _run(steps: list[_Step], result: Any) -> Any:
    """Keeps a step's result only until its last use."""
    last_use = {number: at for at, step in enumerate(steps) for number in step.inputs()}
    values: dict[int, Any] = {}

    def fill(value: Any) -> Any:
        return values[value.number] if type(value) is _Earlier else value

    for at, step in enumerate(steps):
        values[at] = step.function(
            *map(fill, step.args), **{name: fill(each) for name, each in step.kwargs.items()}
        )
        for number in step.inputs():
            if last_use[number] == at and not (
                type(result) is _Earlier and result.number == number
            ):
                values.pop(number, None)
    return fill(result)
