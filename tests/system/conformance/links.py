"""Python's ways to define a thing and reach it. Programs are chains of these.

In each, `$k` is a number that a mutation changes, `$x` calls the next link, and `$n` makes a name
unique. The last line is the link's value. Lines that start with `later` are run by the script after
all imports, and reach the link's module as `$m`.
"""

import re
import sys

IMPORTS = """\
import abc, collections, contextlib, contextvars, copyreg, dataclasses, decimal, enum, fractions
import functools, importlib, inspect, itertools, json, math, operator, pickle, re, string, sys
import textwrap, threading, types, typing, warnings, weakref
"""

_LINKS = """
## function
def g$n(): return $k + $x
g$n()
## default
def g$n(a=$k, *, b=lambda: $x): return a + b()
g$n()
## mutable default
def g$n(seen=[$k]):
    seen.append($x)
    return sum(seen)
g$n()
## closure
def make$n(a):
    def inner(): return a + $x
    return inner
g$n = make$n($k)
g$n()
## nonlocal counter
def make$n(count):
    def step():
        nonlocal count
        count += 1
        return count + $x
    return step
g$n = make$n($k)
g$n()
## list in a closure
def make$n(seen):
    return lambda: seen.append($x) or sum(seen)
g$n = make$n([$k])
g$n()
## counting decorator
def d$n(f):
    calls = $k
    @functools.wraps(f)
    def wrapper():
        nonlocal calls
        calls += 1
        return calls + f()
    return wrapper
@d$n
def g$n(): return $x
g$n()
## counting descriptor
class D$n:
    def __init__(self): self.reads = $k
    def __get__(self, instance, owner):
        self.reads += 1
        return self.reads + $x
class C$n:
    d = D$n()
C$n.d
## counter on a lambda
g$n = lambda: setattr(g$n, "a", getattr(g$n, "a", $k) + 1) or g$n.a
g$n() + $x
## global
G$n = $k
G$n + $x
## global set later
G$n = 0
later $m.G$n = $k
G$n + $x
## global counter
G$n = $k
def g$n():
    global G$n
    G$n += 1
    return G$n + $x
g$n()
## global list
G$n = [$k]
G$n.append($x) or sum(G$n)
## global changed through an alias
G$n = {"all": [$k]}
def g$n(items):
    items += [1]
    return sum(items)
g$n(G$n["all"]) + $x
## two names for one list
A$n = [$k]
B$n = A$n
A$n.append($x) or sum(B$n)
## list changed later
G$n = [1]
later $m.G$n.append($k)
sum(G$n) + $x
## table of lambdas
G$n = {"a": [lambda: $k + $x]}
G$n["a"][0]()
## set of strings
G$n = {"a", "bb", "c" * $k, frozenset({"d", "e"})}
sum(map(len, G$n)) + $x
## namespace
G$n = types.SimpleNamespace(a=$k, f=lambda: $x)
G$n.a + G$n.f()
## defaultdict
G$n = collections.defaultdict(lambda: $k + $x)
G$n["a"]
## mapping proxy
G$n = types.MappingProxyType({"a": $k})
G$n["a"] + $x
## weak values
def g$n(): return $k + $x
G$n = weakref.WeakValueDictionary(a=g$n)
G$n["a"]()
## regular expression
G$n = re.compile("a{$k}")
len(G$n.match("a" * 999)[0]) + $x
## partial
G$n = functools.partial(lambda a, b: a + b(), $k, b=lambda: $x)
G$n()
## method caller
class C$n:
    def m(self, a): return a + $x
G$n = operator.methodcaller("m", $k)
G$n(C$n())
## function attribute
def g$n(): return g$n.a + $x
g$n.a = $k
g$n()
## function attribute set later
def g$n(): return g$n.a + $x
later $m.g$n.a = $k
g$n()
## function replaced later
def g$n(): return 0
later $m.g$n = lambda: $k
g$n() + $x
## function wrapped later
def g$n(): return $x
later $m.g$n = (lambda f: functools.wraps(f)(lambda: f() + $k))($m.g$n)
g$n()
## defaults set later
def g$n(a=0): return a + $x
later $m.g$n.__defaults__ = ($k,)
g$n()
## docstring
def g$n():
    "$k"
int(g$n.__doc__) + $x
## class docstring
class C$n:
    "$k"
int(inspect.getdoc(C$n)) + $x
## annotation
def g$n(a: typing.Literal[$k]): pass
typing.get_args(typing.get_type_hints(g$n)["a"])[0] + $x
## quoted annotation
A$n = typing.Annotated[int, $k]
def g$n(a: "A$n"): pass
typing.get_type_hints(g$n, include_extras=True)["a"].__metadata__[0] + $x
## signature
def g$n(a=$k): pass
inspect.signature(g$n).parameters["a"].default + $x
## decorator
def d$n(a):
    def decorate(f):
        @functools.wraps(f)
        def wrapper(): return a + f()
        return wrapper
    return decorate
@d$n($k)
def g$n(): return $x
g$n()
## decorator object
class D$n:
    def __init__(self, f):
        functools.update_wrapper(self, f)
        self.a = $k
    def __call__(self): return self.a + self.__wrapped__()
@D$n
def g$n(): return $x
g$n()
## context manager
@contextlib.contextmanager
def g$n(): yield $k + $x
contextlib.ExitStack().enter_context(g$n())
## context manager as decorator
G$n = []
@contextlib.contextmanager
def d$n(a):
    G$n.append(a)
    yield
@d$n($k)
def g$n(): return G$n[-1] + $x
g$n()
## cache
@functools.cache
def g$n(a): return G$n + a
G$n = $k
g$n(1) + $x
## closure over what cannot be pickled
def make$n(a, source):
    return lambda: a + bool(source)
g$n = make$n($k, 1 if __name__ == "__main__" else (n for n in ()))
g$n() + $x
## cached settings
@functools.lru_cache
def g$n(): return types.SimpleNamespace(a=0)
later $m.g$n().a = $k
g$n().a + $x
## cached settings of a class
class C$n:
    a = 0
    @classmethod
    @functools.cache
    def get(cls): return cls()
later $m.C$n.get().a = $k
C$n.get().a + $x
## cached settings by name
@functools.cache
def g$n(name): return [0]
later $m.g$n("a")[0] = $k; $m.g$n("b")
g$n("a")[0] + $x
## cached settings by type
@functools.lru_cache(typed=True)
def g$n(a, b=0): return [0]
later $m.g$n(1, b=2)[0] = $k; $m.g$n(1.0, b=2)[0] = 1; $m.g$n(3)[0] = 2
g$n(1, b=2)[0] + g$n(3)[0] + $x
## dict that is its own attributes
class C$n(dict):
    def __init__(self): self.__dict__ = self
G$n = C$n()
later $m.G$n.a = $k
G$n.__setitem__("b", 1) or G$n["a"] + G$n.b + $x
## cached list in a closure
def make$n(a): return functools.cache(lambda: [a])
g$n = make$n(1)
later $m.g$n().append($k)
g$n().append($x) or sum(g$n())
## command's arguments
later sys.argv.append("$n=$k")
int(dict(each.split("=") for each in sys.argv[1:])["$n"]) + $x
## registering decorator
G$n = {}
def d$n(f): G$n[f.__name__] = f
@d$n
def g$n(): return $k + $x
G$n["g$n"]()
## singledispatch
@functools.singledispatch
def g$n(a): return 0
@g$n.register
def _(a: int): return $k + $x
g$n(1)
## singledispatch registered later
@functools.singledispatch
def g$n(a): return 0
later $m.g$n.register(int, lambda a: $k)
g$n(1) + $x
## singledispatchmethod
class C$n:
    @functools.singledispatchmethod
    def m(self, a): return 0
    @m.register
    def _(self, a: int): return $k + $x
C$n().m(1)
## partialmethod
class C$n:
    def m(self, a): return a + $x
    p = functools.partialmethod(m, $k)
C$n().p()
## property
class C$n:
    @property
    def p(self): return $k + $x
C$n().p
## cached property
class C$n:
    @functools.cached_property
    def p(self): return $k + $x
G$n = C$n()
G$n.p
## class and static methods
class C$n:
    @staticmethod
    def s(): return $x
    @classmethod
    def c(cls): return $k + cls.s()
C$n.c()
## descriptor
class D$n:
    def __init__(self, a): self.a = a
    def __set_name__(self, owner, name): self.name = name
    def __get__(self, instance, owner): return self.a + len(self.name) + $x
class C$n:
    d = D$n($k)
C$n.d
## class table
class C$n:
    __table__ = {"a": $k}
    _more = [lambda: $x]
C$n.__table__["a"] + C$n._more[0]()
## class attribute set later
class C$n:
    a = 0
later $m.C$n.a = $k
C$n.a + $x
## method replaced later
class C$n:
    def m(self): return 0
later $m.C$n.m = lambda self: $k
C$n().m() + $x
## class counter
class C$n:
    made = $k
    def __init__(self): type(self).made += 1
C$n().made + $x
## inheritance
class A$n:
    def m(self): return $k
class B$n(A$n):
    def m(self): return super().m() + $x
B$n().m()
## operator
class C$n:
    def __add__(self, other): return $k + other
C$n() + $x
## getattr hook
class C$n:
    def __getattr__(self, name):
        if name != "a": raise AttributeError(name)
        return $k + $x
G$n = C$n()
G$n.a
## slots
class C$n:
    __slots__ = ("a",)
G$n = C$n()
G$n.a = $k
G$n.a + $x
## bound method
class C$n:
    def __init__(self, a): self.a = a
    def m(self): return self.a + $x
G$n = C$n($k).m
G$n()
## metaclass
class M$n(type):
    def __new__(meta, name, bases, body, a):
        return super().__new__(meta, name, bases, body | {"a": a})
    def m(cls): return cls.a + $x
class C$n(metaclass=M$n, a=$k): pass
C$n.m()
## init_subclass
class A$n:
    known = []
    def __init_subclass__(cls, a): A$n.known.append((cls, a))
class B$n(A$n, a=$k):
    def m(): return $x
sum(cls.m() + a for cls, a in A$n.known)
## subclasses
class A$n: pass
class B$n(A$n):
    def m(): return $k + $x
sum(each.m() for each in A$n.__subclasses__())
## class made by a call
C$n = type("C$n", (), {"a": $k, "m": lambda self: $x})
C$n.a + C$n().m()
## local class
def make$n(a):
    class Local:
        def m(self): return a + $x
    return Local
C$n = make$n($k)
C$n().m()
## local class with branches
def g$n():
    class Local:
        try: a = 1.0 if len("ab") == $k else [each / 0 for each in (1, 2)]
        except ZeroDivisionError: a = $k
    return Local.a
g$n() + $x
## typed dict
class C$n(typing.TypedDict):
    a: typing.Literal[$k]
typing.get_args(C$n.__annotations__["a"])[0] + $x
## dataclass
@dataclasses.dataclass(frozen=True, slots=True)
class C$n:
    a: int = dataclasses.field(default=1, metadata={"b": $k})
    c: int = dataclasses.field(default_factory=lambda: $x)
C$n().c + dataclasses.fields(C$n)[0].metadata["b"]
## named tuple
class C$n(typing.NamedTuple):
    a: int = $k
    def m(self): return self.a + $x
C$n().m()
## subclass of a builtin
class C$n(collections.Counter): pass
G$n = C$n(a=1)
G$n.extra = $k
G$n.extra + G$n["a"] + $x
## exception
class E$n(Exception):
    def __init__(self, a, *, b): super().__init__(a); self.b = b
G$n = E$n("a", b=$k)
G$n.b + $x
## enum
class E$n(enum.Enum):
    A = $k
    B = $k
    def m(self): return self.value + $x
E$n["B"].m()
## enum with fields
class E$n(enum.Enum):
    A = 1, $k
    def __new__(cls, value, weight):
        member = object.__new__(cls)
        member._value_, member.weight = value, weight
        return member
E$n(1).weight + $x
## enum fallback
class E$n(enum.IntFlag):
    A = 1
    B = 2
    AB = 3
    @property
    def p(self): return $k + $x
E$n.AB.p + (E$n.A | E$n.B)
## virtual subclass
class A$n(abc.ABC): pass
class C$n: pass
later $k % 2 and $m.A$n.register($m.C$n)
issubclass(C$n, A$n) + $x
## copyreg
class C$n: pass
later copyreg.pickle($m.C$n, lambda _: (int, ($k,)))
pickle.loads(pickle.dumps(C$n())) + $x
## sentinel
S$n = object()
G$n = {S$n: $k}
def g$n(key=S$n): return G$n[key]
g$n() + $x
## object as a key
class C$n: pass
S$n = C$n()
G$n = {S$n: $k}
G$n[S$n] + $x
## table with a lock
class C$n:
    table = [threading.Lock(), $k]
C$n.table[1] + $x
## context variable
V$n = contextvars.ContextVar("v", default=0)
later $m.V$n.set($k)
V$n.get() + $x
## context variable's default
V$n = contextvars.ContextVar("v", default=$k)
V$n.get() + $x
## thread local
L$n = threading.local()
later $m.L$n.a = $k
L$n.a + $x
## generator function
def g$n():
    yield $k
    yield from [$x]
sum(g$n())
## iterator
G$n = iter([$k, 2])
next(G$n) + $x
## coroutine
async def g$n(): return $k + $x
def run$n():
    try: g$n().send(None)
    except StopIteration as stop: return stop.value
run$n()
## match
class C$n:
    __match_args__ = ("a" if $k % 2 else "b",)
    a, b = 1, 2
def g$n():
    match C$n():
        case C$n(found): return found
g$n() + $x
## globals by name
G$n = $k
globals()["G" + "$n"] + $x
## eval
G$n = $k
eval("G$n") + $x
## exec
exec("def g$n(): return $k")
g$n() + $x
## library patched later
later textwrap.patch$n = lambda: $k
textwrap.patch$n() + $x
## library's constant set later
later string.constant$n = $k
string.constant$n + $x
## library's class patched later
later fractions.Fraction.patch$n = lambda self: $k
fractions.Fraction().patch$n() + $x
## subclass of a library's class
class C$n(json.JSONEncoder):
    def default(self, value): return $k + $x
int(json.dumps(..., cls=C$n))
"""

_FROM_3_12 = """
## type statement
type A$n = typing.Literal[$k]
typing.get_args(A$n.__value__)[0] + $x
## type parameters
class C$n[T: int]:
    def m[U](self, a: T, b: U = $k) -> T: return a + b
C$n[int]().m($x)
"""

_TEXT = _LINKS + _FROM_3_12 * (sys.version_info >= (3, 12))
LINKS = dict(re.findall(r"^## (.*)\n((?:[^#].*\n)+)", _TEXT, re.M))

# From a link to the next one's function `$f`, in the module `$m`: a statement, and the call.
ROUTES = {
    "import": ("import $m", "$m.$f()"),
    "from": ("from $m import $f", "$f()"),
    "star": ("from $m import *", "$f()"),
    "alias": ("import $m as alias_$f", "alias_$f.$f()"),
    "getattr": ("import $m", "getattr($m, '$f')()"),
    "inside": ("def via_$f():\n    from $m import $f\n    return $f()", "via_$f()"),
    "by name": ("", "importlib.import_module('$m').$f()"),
}
