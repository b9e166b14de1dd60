"""Kinds of object that users fork with. Each line makes one, and after `->` uses it as `x`.

Without a use, its `repr` stands for it. A use comes before the key is taken again, so that a cache
which the use fills shows up as another key.
"""

KINDS = {
    "stdlib": """
import array, collections, dataclasses, datetime, decimal, enum, fractions, functools, io
import ipaddress, itertools, logging, operator, pathlib, random, re, statistics, string, struct
import types, typing, uuid, zoneinfo, argparse, configparser, urllib.parse
class Colour(enum.Flag): RED = 1; BLUE = 2
class Tally(collections.Counter): pass
@dataclasses.dataclass(slots=True)
class Point: x: float; tags: frozenset
class Row(typing.NamedTuple): name: str; size: int = 3
def tagged(thing, **fields): vars(thing).update(fields); return thing
def read(parser, text): parser.read_string(text); return parser
---
{"a", "b", "c", 1.5, None} -> sorted(map(repr, x))
{frozenset("xyz"): [{"k", "l"}]} -> [sorted(key) for key in x]
[float("nan"), -0.0, 10**40, 1j]
bytearray(b"ab")
memoryview(b"abcd").cast("H") -> x.tolist()
range(1, 10, 3)
slice(1, None, 2)
array.array("d", [1, 2])
collections.OrderedDict(b=1, a=2)
collections.defaultdict(list, a=[1])
collections.deque([1, 2], maxlen=3)
collections.ChainMap({"a": 1}, {"b": 2})
tagged(Tally("hello"), unit="letters") -> (x, x.unit)
types.MappingProxyType({"a": 1})
types.SimpleNamespace(a=1)
argparse.Namespace(rate=0.5)
Colour.RED | Colour.BLUE
Point(1.0, frozenset("a"))
Row("a")
datetime.datetime(2020, 10, 25, 1, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("Europe/London"))
datetime.timedelta(days=1, microseconds=2)
decimal.Decimal("1.10")
decimal.Context(prec=7) -> x.prec
fractions.Fraction(1, 3)
uuid.UUID(int=5)
pathlib.PurePosixPath("a/b.txt") -> (x.suffix, hash(x) == hash(x), str(x))
ipaddress.ip_network("10.0.0.0/30") -> (x.broadcast_address, x.num_addresses)
urllib.parse.urlparse("https://example.org/a?b=1")
re.compile("a+", re.I)
string.Template("$a") -> x.substitute(a=1)
struct.Struct("<id") -> x.pack(1, 2)
statistics.NormalDist(1, 2)
functools.partial(round, ndigits=2) -> x(1.2345)
operator.itemgetter(1, 0)
"a-b".split -> x("-")
io.StringIO("text") -> x.getvalue()
logging.getLogger("a.b") -> (x.name, x.isEnabledFor(10))
read(configparser.ConfigParser(), "[a]\\nb = 1") -> x.getint("a", "b")
dict[str, list[int]] | None
tagged(OSError(2, "gone", "a.txt"), tries=2) -> (x, x.filename, x.tries)
UnicodeDecodeError("utf-8", b"a", 0, 1, "bad")
""",
    "numpy": """
import numpy as np
def frozen(array): array.flags.writeable = False; return array
def filled(dtype, value): array = np.empty(2, dtype); array[:] = value; return array
---
np.arange(6.0).reshape(2, 3)
np.arange(6).reshape(2, 3).T -> (x, x.flags.f_contiguous)
np.arange(10)[::3]
np.broadcast_to(1.0, (2, 2))
[whole := np.arange(6), whole[2:], whole[::-1]] -> [np.shares_memory(x[0], each) for each in x]
np.array(3)
np.arange(200_000.0) -> x.sum()
np.arange(3, dtype=">i4")
frozen(np.arange(3))
np.array(["ab", "c"])
np.array(["ab", "c"], getattr(np.dtypes, "StringDType", np.dtypes.ObjectDType)())
np.array([{"a"}, None], object)
np.array(["2020-01-01"], "datetime64[D]")
filled(np.dtype("i1,f8", align=True), (1, 2))
filled(np.longdouble, 1.5)
np.rec.fromrecords([(1, 2.0)], names="a,b") -> x.b
np.ma.masked_less(np.arange(4), 2) -> (x.sum(), x.filled(), x.fill_value)
np.ma.masked
np.float32(1.5)
np.longdouble(1) / 3
np.dtype([("a", "i2", 3)])
np.finfo(np.float32) -> x.eps
np.add
np.add.reduce -> x([1, 2])
np.vectorize(lambda a: a + 1) -> x([1, 2])
np.polynomial.Chebyshev([1, 2]) -> x(0.5)
np.poly1d([1, 2]) -> x(2)
np.random.SeedSequence(1).spawn(2)[1] -> x.generate_state(2)
""",
    "scipy": """
import numpy as np
from scipy import integrate, interpolate, optimize, signal, sparse, spatial, special, stats
from scipy.sparse import linalg
from scipy.spatial.transform import Rotation
points = np.random.default_rng(0).random((30, 2))
line = np.linspace(0, 1, 6)
---
stats.norm -> x.cdf(1)
stats.norm(1, 2) -> (x.logpdf(1), x.mean(), x.rvs(random_state=1))
stats.gamma(2) -> (x.ppf(0.3), x.stats("mvsk"))
stats.poisson(3) -> (x.pmf(2), x.entropy())
stats.multivariate_normal([0, 1], [[1, 0.5], [0.5, 2]]) -> x.logpdf([0, 0])
stats.dirichlet([1, 2]) -> x.mean()
stats.rv_discrete(values=([1, 2], [0.3, 0.7])) -> x.mean()
stats.rv_histogram(np.histogram(line, 3), density=True) -> x.cdf(0.5)
stats.Normal(mu=1, sigma=2) -> (x.cdf(1), x.mean())
stats.gaussian_kde(points.T) -> x([0.5, 0.5])
stats.qmc.Sobol(2, seed=1) -> x.num_generated
stats.ttest_1samp(line, 0) -> (x, x.confidence_interval())
sparse.csr_array(np.eye(3)) -> (x @ np.ones(3), x.has_canonical_format)
sparse.coo_matrix(np.eye(3)) -> x.toarray()
sparse.lil_array(np.eye(3)) -> x.toarray()
linalg.aslinearoperator(np.eye(2)) -> (x @ np.ones(2), x.H @ np.ones(2))
spatial.KDTree(points) -> x.query([0.5, 0.5])
spatial.cKDTree(points) -> x.query([0.5, 0.5])
spatial.Delaunay(points) -> x.find_simplex([0.5, 0.5])
spatial.ConvexHull(points) -> (x.volume, x.vertices)
Rotation.from_euler("z", 1) -> x.apply([1, 0, 0])
interpolate.CubicSpline(line, line**2) -> x(0.3)
interpolate.interp1d(line, line**2) -> x(0.3)
interpolate.UnivariateSpline(line, line**2) -> x(0.3)
interpolate.RegularGridInterpolator([line], line**2) -> x([0.3])
interpolate.LinearNDInterpolator(points, points[:, 0]) -> x(0.5, 0.5)
optimize.minimize(lambda a: (a[0] - 1) ** 2, [0]) -> x.x
integrate.solve_ivp(lambda t, y: -y, (0, 1), [1], dense_output=True) -> x.sol(0.5)
signal.TransferFunction([1], [1, 2]) -> x.poles
special.gammaln -> x(3)
""",
    "pandas": """
import numpy as np, pandas as pd
def table(): return pd.DataFrame({"a": [1, 2, 2], "b": ["x", "y", None], "c": [0.5, 1, 2]})
def noted(frame): frame.attrs["unit"] = "m"; return frame
---
table() -> (x.to_dict(), x.dtypes, x["a"].sum(), x.loc[1, "b"])
table().set_index(["a", "b"]) -> (x.loc[1], x.index.is_monotonic_increasing)
table()[::2].T
noted(table()) -> x.attrs
table().convert_dtypes() -> (x, x.dtypes)
table().groupby("a") -> x["c"].sum()
table()["c"].rolling(2) -> x.mean()
pd.Series([1, 2], ["a", "b"], name="n") -> (x["a"], x.name)
pd.Series(["a", "b"]) -> x.str.upper()
pd.Series([0, 0, 1], dtype="Sparse[int]")
pd.Categorical(["b", "a"], ["b", "a"], ordered=True)
pd.date_range("2020", periods=3, tz="Europe/Paris") -> (x, x.year)
pd.period_range("2020", periods=2, freq="M")
pd.interval_range(0, 2) -> x.get_loc(0.5)
pd.Timestamp("2020-01-01 00:00:00.000000001")
pd.offsets.BusinessDay(2) -> pd.Timestamp("2020-01-03") + x
[pd.NA, pd.NaT] -> (x[0] is pd.NA, x[1] is pd.NaT)
""",
    "polars": """
import datetime, polars as pl
def table(): return pl.DataFrame({"a": [1, 2, None], "b": ["x", "y" * 20, "x"]})
---
table()
table().filter(pl.col("a") > 1)
table().slice(1)
pl.concat([table(), table()], rechunk=False)
table().with_columns(pl.col("b").cast(pl.Categorical))
table().lazy().select(pl.col("a").sum()) -> x.collect()
pl.Series("s", [[1], [2, 3]])
pl.Series([datetime.date(2020, 1, 1)])
pl.Series([{"a": 1, "b": "c"}])
pl.Series(["a"], dtype=pl.Enum(["b", "a"]))
pl.col("a") * 2 + 1 -> table().select(x)
pl.Schema({"a": pl.List(pl.Int8)})
""",
    "sklearn": """
import numpy as np
from sklearn import cluster, compose, decomposition, ensemble, gaussian_process, linear_model
from sklearn import metrics, model_selection, neighbors, neural_network, pipeline, preprocessing
from sklearn import svm, tree
from sklearn.feature_extraction import text
X = np.random.default_rng(0).random((40, 3))
y = (X[:, 0] > 0.5).astype(int)
words = ["the quick fox", "the lazy dog"]
scaled = lambda last: pipeline.make_pipeline(preprocessing.StandardScaler(), last)
---
linear_model.LogisticRegression(C=2)
linear_model.LogisticRegression().fit(X, y) -> x.predict_proba(X[:2])
linear_model.SGDClassifier(random_state=0).fit(X, y) -> x.decision_function(X[:2])
tree.DecisionTreeClassifier(random_state=0).fit(X, y) -> x.predict(X)
ensemble.RandomForestRegressor(3, random_state=0).fit(X, y) -> x.predict(X[:2])
ensemble.GradientBoostingRegressor(n_estimators=3, random_state=0).fit(X, y) -> x.predict(X[:2])
ensemble.HistGradientBoostingRegressor(max_iter=3, random_state=0).fit(X, y) -> x.predict(X[:2])
svm.SVC().fit(X, y) -> x.decision_function(X[:2])
neighbors.KNeighborsClassifier(algorithm="kd_tree").fit(X, y) -> x.predict(X)
neighbors.BallTree(X) -> x.query(X[:1], 2)
neural_network.MLPRegressor(tol=1, random_state=0).fit(X, y) -> x.predict(X[:2])
gaussian_process.GaussianProcessRegressor().fit(X, y) -> x.predict(X[:2]).round(6)
cluster.KMeans(2, random_state=0).fit(X) -> x.predict(X)
decomposition.PCA(2).fit(X) -> x.transform(X[:1])
preprocessing.OneHotEncoder().fit([["a"], ["b"]]) -> x.transform([["b"]]).toarray()
text.CountVectorizer(stop_words="english").fit(words) -> x.transform(words).toarray()
text.TfidfVectorizer().fit(words) -> x.transform(words).toarray()
scaled(svm.LinearSVC(random_state=0)).fit(X, y) -> x.predict(X)
compose.make_column_transformer((preprocessing.MinMaxScaler(), [0])).fit(X) -> x.transform(X[:1])
model_selection.KFold(2, shuffle=True, random_state=0) -> next(x.split(X))
metrics.get_scorer("f1")
""",
    "numba": """
import numba, numpy as np
from numba import typed
@numba.njit
def double(a): return 2 * a
@numba.njit
def calls_double(a): return double(a) + 1
def adder(n): return numba.njit(lambda a: a + n)
def typed_dict(): found = typed.Dict(); found[1] = 2.0; return found
@numba.experimental.jitclass([("size", numba.int64)])
class Box:
    def __init__(self, size): self.size = size
---
double -> x(2)
calls_double -> x(2.5)
adder(3) -> x(1)
numba.njit("float64(float64)", fastmath=True)(lambda a: a / 2) -> x(1)
numba.vectorize(lambda a, b: a + b) -> x(np.arange(2), 1)
numba.vectorize(["int64(int64)"])(lambda a: a + 1) -> x(np.arange(2))
numba.cfunc("float64(float64)")(lambda a: a / 2) -> x.ctypes(1)
numba.float64[:]
typed.List([1, 2]) -> list(x)
typed_dict() -> dict(x)
Box -> x(3).size
""",
    "sympy": """
import mpmath, sympy
class Twice(sympy.Function):
    @classmethod
    def eval(cls, a): return 2 * a if a.is_number else None
a, b = sympy.symbols("a b", positive=True)
---
a -> (x, x.is_real)
(a + b) ** 2 / 3 -> (x.expand(), x.is_positive)
sympy.Function("f")(a).diff(a)
sympy.factor(2 * a + 2) -> x.args
sympy.Matrix([[a, 1], [2, b]]) -> x.det()
sympy.Poly(a**2 - 1, a) -> x.factor_list()
sympy.Rational(1, 3) + sympy.pi
sympy.Float("0.1", 30)
sympy.Integral(sympy.sin(a), (a, 0, 1)) -> x.doit()
sympy.Interval(0, 1) | sympy.FiniteSet(2, 3)
sympy.Eq(a, 2) & (b > 1)
sympy.lambdify(a, sympy.sin(a) + 1, "math") -> x(1)
Twice(a) + Twice(1)
mpmath.mpf(1) / 3
mpmath.matrix([[1, 2], [3, 4]]) -> mpmath.det(x)
mpmath.iv.mpf([1, 2]) -> x * 2
""",
}
