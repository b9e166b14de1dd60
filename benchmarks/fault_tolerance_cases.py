"""One timed run for fault_tolerance.py, from the file to the itemsets: CONTENDER FILE SUPPORT."""

import json
import logging.handlers
import os
import re
import signal
import sys
import time
from pathlib import Path

SPARK_LIMIT_S = 60  # A run that is stopped counts as this long.
name, path, support = sys.argv[1], sys.argv[2], float(sys.argv[3])


def spark():
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
    from pyspark.ml.fpm import FPGrowth
    from pyspark.sql import SparkSession, functions

    settings = {
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "16g",
        "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",  # Faster here than the default.
    }
    session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()

    def give_up(*_):
        print(json.dumps({"seconds": SPARK_LIMIT_S}), flush=True)
        session.sparkContext._gateway.proc.kill()
        os._exit(0)

    def mine(lines, support):
        items = functions.split("value", " ").cast("array<int>").alias("items")
        return FPGrowth(minSupport=support).fit(lines.select(items)).freqItemsets.collect()

    mine(session.read.text(path).limit(2000), 0.05)
    start = time.perf_counter()
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(SPARK_LIMIT_S)
    found = mine(session.read.text(path), support)
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "itemsets": len(found), "support_sum": sum(x.freq for x in found)}


def peak_mb(process):
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1e3
    )


def cpu_s(own):
    return sum(sum(each.cpu_times()[:2]) for each in [own, *own.children(recursive=True)])


def ours():
    import psutil

    import dots
    import dots_mining

    mode, _, failure = name.partition("+")
    logging.getLogger("dots_mining").addHandler(log := logging.handlers.BufferingHandler(100))
    with dots.local(slots=2):
        dots_mining.mine([[1, 2], [1]], min_count=1, fault_tolerance=mode).to_arrow()
        start, cpu_before_s = time.perf_counter(), cpu_s(psutil.Process())
        options = {"fault_tolerance": mode, "inject_failure": 0.8 if failure else None}
        table = dots_mining.mine(path, min_support=support, **options).to_arrow()
        seconds, used_s = time.perf_counter() - start, cpu_s(psutil.Process()) - cpu_before_s
        memory = sum(map(peak_mb, psutil.Process().children(recursive=True)))
    took = re.search(r"took ([\d.]+) s", " ".join(each.getMessage() for each in log.buffer))
    assert bool(took) == bool(failure)
    return {
        "seconds": seconds,
        "cpu_s": used_s,
        "peak_mb": memory,
        "recovery_s": float(took[1]) if took else 0,
        "itemsets": len(table),
        "support_sum": int(table["count"].to_numpy().sum()),
    }


print(json.dumps(spark() if name == "spark" else ours()))
