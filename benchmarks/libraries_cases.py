"""One run for libraries.py. It prints its figures as JSON."""

import json
import os
import signal
import statistics
import sys
import time
import zlib

import dots

CASE, NAME = sys.argv[1:]
EPOCHS, ROWS, PLAIN = 10, 20_000, NAME == "plain"

os.environ["OMP_NUM_THREADS"] = "1"
if NAME != "none":
    import torch

    DEVICE = "cuda" if CASE == "training" and torch.cuda.is_available() else "cpu"
if CASE == "forks" and NAME != "none":
    import jax
    from transformers import pipeline


def alone(n):
    return n


def with_torch(n):
    return n if torch else None


def with_all(n):
    return n if torch and jax and pipeline else None


def import_torch():
    start = time.perf_counter()
    import torch  # noqa: F401

    return time.perf_counter() - start


def import_all():
    start = time.perf_counter()
    import jax  # noqa: F401
    import torch  # noqa: F401
    from transformers import pipeline  # noqa: F401

    return time.perf_counter() - start


def forks():
    function = dots.fork({"torch": with_torch, "all": with_all}.get(NAME, alone))
    importing = {"torch": import_torch, "all": import_all}.get(NAME)
    with dots.local(slots=1):
        start = time.perf_counter()
        imports_s = dots.join(dots.fork(importing)()) if importing else 0.0
        dots.join(function(-1))
        first_s = time.perf_counter() - start - imports_s
    list(function.map(range(-2000, -1)))
    trips = []
    for n in range(500):
        start = time.perf_counter()
        dots.join(function(n + 0.5))
        trips.append(time.perf_counter() - start)
    start = time.perf_counter()
    list(function.map(range(50_000)))
    map_us = 20 * (time.perf_counter() - start)
    return {"first_s": first_s, "trip_ms": 1000 * statistics.median(trips), "map_us": map_us}


def private_mb():
    with open("/proc/self/status") as status:
        return next(int(x.split()[1]) for x in status if x.startswith("RssAnon")) / 1000


def infer(model, n):
    with torch.no_grad():
        return model(torch.full((1, 2048), float(n))).sum().item(), private_mb()


def model():
    small = torch.nn.Linear(2048, 1)
    large = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(60)))
    if NAME == "ray.put":
        import ray

        ray.init(
            address="local", num_cpus=2, num_gpus=0, resources={"TPU": 0}, include_dashboard=False,
            _node_ip_address="127.0.0.1", logging_level="error",
        )  # fmt: skip
        fork, join, put = ray.remote(infer).remote, ray.get, ray.put
    else:
        fork, join = dots.fork(infer), dots.join
        put = dots.put if NAME == "dots.put" else lambda value: value
    for n in range(5):  # Until both processes have imported PyTorch.
        before_mb = max(mb for _, mb in join([fork(small, 50 * n + k) for k in range(50)]))
    start = time.perf_counter()
    given = put(large)
    results = join([fork(given, n) for n in range(20)])
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "private_mb": max(mb for _, mb in results) - before_mb}


def train():
    torch.manual_seed(0)
    rows = torch.utils.data.TensorDataset(torch.randn(ROWS, 784), torch.randint(10, (ROWS,)))
    layers = (
        torch.nn.Linear(784, 256),
        torch.nn.ReLU(),
        torch.nn.Dropout(),
        torch.nn.Linear(256, 10),
    )
    network = torch.nn.Sequential(*layers).to(DEVICE)
    s = {"network": network, "optimiser": torch.optim.Adam(network.parameters()), "epoch": 0}
    s = s if PLAIN else dots.state(s)
    first_epoch, start, saves = s["epoch"], time.perf_counter(), [0.0]
    while s["epoch"] < EPOCHS:
        for x, y in torch.utils.data.DataLoader(rows, 64, shuffle=True):
            s["optimiser"].zero_grad()
            torch.nn.functional.cross_entropy(s["network"](x.to(DEVICE)), y.to(DEVICE)).backward()
            s["optimiser"].step()
        s["epoch"] += 1
        if not PLAIN:
            saving_at = time.perf_counter()
            dots.checkpoint()
            saves.append(time.perf_counter() - saving_at)
            print("epoch", s["epoch"], flush=True)
    loop_s = time.perf_counter() - start
    weights = b"".join(each.detach().cpu().numpy().tobytes() for each in s["network"].parameters())
    found = {"loop_s": loop_s, "save_ms": 1000 * statistics.median(saves)}
    return {**found, "first_epoch": first_epoch, "checksum": zlib.crc32(weights)}


class Killing:
    """Stands for stdout, and kills the program when it hears of the fifth epoch."""

    def write(self, text):
        if "epoch 5" in text:
            os.kill(os.getpid(), signal.SIGKILL)

    def flush(self):
        pass


def training():
    if NAME == "killed":
        sys.stdout = Killing()
    return (
        train()
        if PLAIN
        else dots.join(dots.fork(train, resources={"gpu": int(DEVICE == "cuda")})())
    )


print(json.dumps({"forks": forks, "model": model, "training": training}[CASE]()))
