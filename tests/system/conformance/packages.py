"""Real packages, copied into a project as its own code, with calls into them and mutants."""

import ast
import importlib.util
import shutil
from pathlib import Path

# Each with the folders that it needs, and the bodies of functions that use it.
CALLS = {
    "toolz": (
        ["toolz"],
        """
        import toolz
        from toolz import curried
        words = "the quick brown fox jumps over the lazy dog".split()
        counts = toolz.pipe(words, curried.map(len), curried.countby(lambda n: n % 3))
        add = toolz.curry(lambda a, b, c=1: a + b + c)
        return (
            counts, add(1)(2), list(toolz.sliding_window(3, range(6))), toolz.topk(2, words),
            toolz.merge_with(sum, {1: 2}, {1: 3, 2: 4}), list(toolz.partition_all(2, words)),
            toolz.update_in({}, "ab", str, 0), list(toolz.merge_sorted([1, 4], [2, 3], [0])),
            toolz.memoize(lambda a, b=1: a * b)(3), toolz.juxt(min, max)(words),
            list(toolz.join(len, words, len, words[:2])), toolz.compose(str, abs)(-1),
            toolz.reduceby(len, max, words), list(toolz.interleave([[1, 2], [3]])),
            list(toolz.diff([1, 2], [1, 3])), toolz.get([1, 9], words, None),
        )
        """,
    ),
    "attrs": (
        ["attr", "attrs"],
        """
        import attrs
        @attrs.define(order=True)
        class Point:
            x: int = attrs.field(validator=attrs.validators.ge(0), converter=int)
            tags: list = attrs.Factory(list)
        @attrs.frozen(kw_only=True)
        class Line:
            start: Point
            width: float = 1.0
        line = Line(start=Point("3", ["a"]))
        try:
            line.start.x = -1
        except ValueError as error:
            refusal = str(error)
        return attrs.asdict(line), attrs.evolve(line, width=2), Point(1) < Point(2), refusal
        """,
    ),
    "mpmath": (
        ["mpmath"],
        """
        import mpmath
        with mpmath.workdps(30):
            return [str(each) for each in (
                mpmath.gamma(2.5), mpmath.zeta(3), mpmath.besselj(1, 2), mpmath.sqrt(-2) ** 0.3,
                mpmath.findroot(lambda x: mpmath.cos(x) - x, 1), mpmath.lambertw(1),
                mpmath.matrix([[1, 2], [3, 4]]) ** -1, mpmath.polyroots([1, 0, -2]),
            )]
        """,
    ),
    "networkx": (
        ["networkx"],
        """
        import networkx as nx
        graph = nx.gnm_random_graph(14, 34, seed=1)
        for a, b in graph.edges:
            graph[a][b].update(weight=1 + a * b % 5, capacity=1 + (a + b) % 4)
        return (
            nx.shortest_path(graph, 0, 9, weight="weight"), nx.betweenness_centrality(graph),
            sorted(nx.minimum_spanning_tree(graph).edges), nx.maximum_flow_value(graph, 0, 5),
            sorted(map(sorted, nx.find_cliques(graph))), nx.greedy_color(graph),
            sorted(map(sorted, nx.max_weight_matching(graph))), nx.check_planarity(graph)[0],
        )
        """,
    ),
    "sortedcontainers": (
        ["sortedcontainers"],
        """
        from sortedcontainers import SortedDict, SortedKeyList, SortedList, SortedSet
        numbers = SortedList()
        numbers._reset(4)
        for n in range(40):
            numbers.add(n * 7 % 31)
        del numbers[3], numbers[10:14]
        numbers.remove(30)
        words = SortedKeyList("the quick brown fox".split(), key=len)
        words.add("jumps")
        table = SortedDict(zip("hello", range(5)))
        return (
            numbers[17], numbers.pop(5), list(numbers.irange(5, 20)), numbers.index(21),
            numbers.count(7), numbers.bisect_right(9), list(numbers.islice(2, 20, True)), numbers,
            list(words.irange_key(4)), words.index("fox"), table.peekitem(1), table.popitem(),
            SortedSet("abc") ^ SortedSet("bcd"),
        )
        """,
    ),
    "packaging": (
        ["packaging"],
        """
        from packaging.requirements import Requirement
        from packaging.version import Version
        needed = Requirement("name[a,b] >=1.2, !=1.5.*, <2; os_name == 'x' or os_name != 'y'")
        versions = sorted(map(Version, ["1.5.1", "1.3rc1", "1!0.1", "1.9.post2", "1.2+local"]))
        return versions, list(needed.specifier.filter(versions)), needed.marker.evaluate(), needed
        """,
    ),
}

_SWAPS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.FloorDiv: ast.Mult}
_SWAPS |= {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt, ast.Eq: ast.NotEq}
_SWAPS |= {ast.NotEq: ast.Eq, ast.Is: ast.IsNot, ast.IsNot: ast.Is, ast.In: ast.NotIn}


def copy(name, folder):
    for top in CALLS[name][0]:
        source = Path(importlib.util.find_spec(top).origin).parent
        shutil.copytree(source, folder / top, ignore=shutil.ignore_patterns("tests", "__pycache__"))


def changes(ran):
    """Every way to change one expression on the lines that ran, which are by file."""
    return [
        (path, node, new)
        for path, lines in sorted(ran.items())
        for each in ast.walk(ast.parse(path.read_text()))
        for node, new in _changes(each)
        if node.lineno == node.end_lineno and node.lineno in lines
    ]


def mutant(text, node, new):
    lines = text.encode().split(b"\n")
    old, changed = lines[node.lineno - 1], f"({ast.unparse(new)})".encode()
    lines[node.lineno - 1] = old[: node.col_offset] + changed + old[node.end_col_offset :]
    return b"\n".join(lines).decode()


def _changes(node):
    match node:
        case ast.Constant(bool(value)):
            yield node, ast.Constant(not value)
        case ast.Constant(int(value) | float(value)):
            yield node, ast.Constant(value + 1)
        case ast.BinOp(left, op, right) if type(op) in _SWAPS:
            yield node, ast.BinOp(left, _SWAPS[type(op)](), right)
        case ast.Compare(left, [op], right) if type(op) in _SWAPS:
            yield node, ast.Compare(left, [_SWAPS[type(op)]()], right)
        case ast.If(test) | ast.IfExp(test) if not isinstance(test, ast.Compare):
            # Negating `a is b` compiles to the same code as swapping its operator.
            yield test, ast.UnaryOp(ast.Not(), test)
        case ast.Call(function, [first, second, *rest], keywords) if first.__class__ is ast.Name:
            if ast.dump(first) != ast.dump(second):
                yield node, ast.Call(function, [second, first, *rest], keywords)
