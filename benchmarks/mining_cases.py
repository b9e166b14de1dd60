"""One timed run for mining.py: WORK CONTENDER FILE MIN_COUNT."""

import contextlib
import gc
import gzip
import json
import resource
import sys
import threading
import time

work, name, path, least = *sys.argv[1:4], int(sys.argv[4])
figures = {}


def baskets():
    with gzip.open(path, "rt") as file:
        return [list(map(int, line.split())) for line in file if line.strip()]


def one_hot(sparse):
    import pandas
    from mlxtend.preprocessing import TransactionEncoder

    rows, encoder = baskets(), TransactionEncoder()
    matrix = encoder.fit(rows).transform(rows, sparse=sparse)
    columns = list(map(str, encoder.columns_))
    make = pandas.DataFrame.sparse.from_spmatrix if sparse else pandas.DataFrame
    return make(matrix, columns=columns)


def pyfim():
    import fim

    rows = [*baskets(), []]  # Or it omits the items that are in every basket.
    mine = getattr(fim, name.removeprefix("pyfim-"))
    gc.disable()
    if work == "list":
        return lambda: mine(rows, supp=-least, report="a"), len
    target = {"closed": "c", "maximal": "m"}.get(work, "s")
    return lambda: mine(rows, target, supp=-least, report="#"), lambda x: int(sum(x.values()))


def rusket():
    import rusket

    # A dense frame of the wide files would count a gigabyte against it.
    frame = one_hot(sparse="chess" not in path and "mushroom" not in path and "connect" not in path)
    return lambda: rusket.fpgrowth(frame, min_support=(least - 0.5) / len(frame)), len


def mlxtend():
    from mlxtend.frequent_patterns import association_rules, fpgrowth

    frame = one_hot(sparse=False)
    itemsets = fpgrowth(frame, (least - 0.5) / len(frame), use_colnames=True)
    return lambda: association_rules(itemsets, len(frame), min_threshold=0.5), len


def pyarrow():
    from pyarrow import csv

    return lambda: csv.read_csv(path), len


def watch_memory():
    import psutil

    own = psutil.Process()
    while True:
        with contextlib.suppress(psutil.Error):
            total = sum(each.memory_full_info().pss for each in [own, *own.children(True)])
            figures["total_mb"] = max(figures.get("total_mb", 0), total / 1e6)
        time.sleep(0.1)


def top_rules(data):
    """The best 100 for one item. To list them all, rules can have no more than three items."""
    import pyarrow.compute as pc

    import dots_mining

    query = {"min_count": least, "max_size": None if name == "any-size" else 3}
    if name != "listing":
        return dots_mining.rules(data, **query, top=100, consequents="41").to_arrow()
    table = dots_mining.mine(data, **query).rules(0).to_arrow()
    table = table.filter(pc.equal(pc.list_value_length(table["consequents"]), 1))
    table = table.filter(pc.equal(pc.list_flatten(table["consequents"]).cast("string"), "41"))
    keys = [(each, "descending") for each in ("lift", "confidence", "count")]
    return table.take(pc.select_k_unstable(table, 100, keys))


def ours():
    import dots
    import dots_mining
    from _dots_apps import head_start

    if work == "scale":
        threading.Thread(target=watch_memory, daemon=True).start()
    if work == "read":
        return lambda: dots_mining.read(path), len
    data = dots_mining.read(path)
    if work == "recommend":
        rules = dots_mining.mine(data, min_count=least).rules(top=100_000, by="confidence")
        later = dots_mining.read((list(data) * 2)[:100_000])
        assert len(rules) == len(later) == 100_000
        return lambda: rules.recommend_each(later).to_arrow(), len
    if work == "rules":
        import pandas  # noqa: F401

        itemsets = dots_mining.mine(data, min_count=least)
        return lambda: getattr(itemsets.rules(0.5), f"to_{name}")(), len
    if work == "top":
        return lambda: top_rules(data), len
    stack.enter_context(dots.local(slots=1 if name == "one-slot" else 2))
    alone_s, head_start.ALONE_S = head_start.ALONE_S, 0
    warming = [[(row + at * at) % 97 for at in range(25)] for row in range(300)]
    dots_mining.mine(warming, min_count=2, target="closed").to_arrow()
    head_start.ALONE_S = 0 if name == "cluster" else alone_s
    options = {"min_count": least, "target": work if work in ("closed", "maximal") else "all"}
    options["algorithm"] = "auto" if name in ("cluster", "one-slot") else name
    if work == "list":
        return lambda: dots_mining.mine(data, **options).to_arrow(), len
    return lambda: dots_mining.count(data, **options), lambda summary: summary.itemsets


with contextlib.ExitStack() as stack:
    peers = {"pyfim": pyfim, "rusket": rusket, "mlxtend": mlxtend, "pyarrow": pyarrow}
    run, size = peers.get(name.split("-")[0], ours)()
    start = time.perf_counter()
    result = run()
    figures["seconds"] = time.perf_counter() - start
    figures["peak_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
print(json.dumps(figures | {"found": size(result)}))
