"""PyTorch programs as people write them give their plain numbers, and resume."""

import sys

import pytest

from support import LOOPBACK_ONLY

pytestmark = pytest.mark.libraries

CONFIG = """
    seed: 0
    data: {rows: 64, noise: 0.1}
    model: {width: 8, dropout: 0.2}
    fit: {rate: 0.05, epochs: 6, batch: 16}
"""
SWEEP = """
    import hydra, torch
    from torch import nn
    from torch.utils.data import DataLoader, TensorDataset

    PLAIN = bool(os.getenv("PLAIN"))
    fork, join = ((lambda x: x),) * 2 if PLAIN else (dots.fork, dots.join)

    @fork
    def make_data(data):
        mark("data")
        x = torch.randn(data.rows, 3, generator=torch.Generator().manual_seed(1))
        return TensorDataset(x, x.sum(1, keepdim=True) + data.noise * x[:, :1] ** 2)

    @fork
    def train(dataset, shape, fit):
        model = nn.Sequential(
            nn.Linear(3, shape.width), nn.Dropout(shape.dropout), nn.Linear(shape.width, 1)
        )
        optimiser = torch.optim.Adam(model.parameters(), fit.rate)
        schedule = torch.optim.lr_scheduler.StepLR(optimiser, 2)
        loader = DataLoader(dataset, fit.batch, shuffle=True, num_workers=WORKERS)
        s = dict(model=model, optimiser=optimiser, schedule=schedule, epoch=0)
        s = s if PLAIN else dots.state(s)
        while s["epoch"] < fit.epochs:
            mark("epoch")
            if marks("epoch") == marks("kill at"):
                await_mark("never")
            for x, y in loader:
                s["optimiser"].zero_grad()
                (loss := nn.functional.mse_loss(s["model"](x), y)).backward()
                s["optimiser"].step()
            s["schedule"].step()
            s["epoch"] += 1
            if not PLAIN:
                dots.checkpoint()
        return s["model"]

    @hydra.main(config_path=".", config_name="config", version_base=None)
    def main(cfg):
        torch.manual_seed(cfg.seed)
        dataset = join(make_data(cfg.data))
        model = join(train(dataset, cfg.model, cfg.fit)).eval()
        with torch.no_grad():
            print("RESULT", model(dataset.tensors[0]).sum().item().hex(), torch.rand(1).item())

    main()
"""


def results(run):
    return [line for line in run.out.splitlines() if line.startswith("RESULT")]


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.full)])
def test_a_hydra_sweep_gives_the_plain_numbers_resumes_and_reruns_only_what_an_edit_touches(
    project, workers
):
    def counted(*arguments, **env):
        before = [len(project.marks(each)) for each in ("data", "epoch")]
        run = project.run("app.py", "-m", *arguments, OMP_NUM_THREADS=1, **env)
        after = [len(project.marks(each)) for each in ("data", "epoch")]
        return results(run), after[0] - before[0], after[1] - before[1]

    project.write("config.yaml", CONFIG)
    project.script(SWEEP.replace("WORKERS", str(workers)))
    plain = counted("fit.rate=0.05,0.01,0.2", PLAIN=1)[0]
    for _ in range(18 + 10):  # The fourth epoch of the second job.
        project.mark("kill at")
    first = project.start("app.py", "-m", "fit.rate=0.05,0.01", OMP_NUM_THREADS=1)
    project.await_mark("epoch", 28)
    project.close()
    assert results(first) in ([], plain[:1])
    assert counted("fit.rate=0.05,0.01") == (plain[:2], 0, 3)
    assert counted("fit.rate=0.05,0.2") == (plain[::2], 0, 6)


def test_tensors_keep_their_views_gradients_and_hooks_and_writes_to_shared_ones_land(project):
    project.script("""
        import torch

        @dots.fork
        def use(whole, row, weight, shared):
            row += 1
            (weight * 3).sum().backward()
            shared[1:] += 1
            return whole, weight.grad, weight * 2

        whole, weight = torch.zeros(2, 2), torch.ones(1, requires_grad=True)
        weight.grad = torch.ones(1)
        weight.register_hook(lambda gradient: 10 * gradient)
        shared = torch.zeros(2).share_memory_()
        whole, gradient, inner = dots.join(use(whole, whole[1], weight, shared))
        print(whole.tolist(), gradient.item(), shared.tolist())
        try:
            inner.sum().backward()
        except dots.DotsError as error:
            print(error)
    """)
    first, second = project.run().out.splitlines()
    assert first == "[[0.0, 0.0], [1.0, 1.0]] 31.0 [0.0, 1.0]" and "its graph has stayed" in second


def test_a_row_of_a_tensor_counts_and_travels_without_the_other_rows(project):
    project.script("""
        import torch
        table = torch.ones(3, 1000)
        table[2] = int(sys.argv[1])
        print(*dots.fork(lambda row: (mark("run"), row.untyped_storage().nbytes())[1]).map(table))
    """)
    assert project.run("app.py", 2).out == project.run("app.py", 3).out == "4000 4000 4000\n"
    assert len(project.marks("run")) == 3


def test_pytorchs_seed_and_modes_reach_code_that_names_only_transformers(project):
    project.script("""
        import torch, transformers
        from transformers import pipeline

        @dots.fork
        def make():
            config = transformers.GPT2Config(n_layer=1, n_embd=4, n_head=1)
            total = transformers.GPT2Model(config).wte.weight[0].sum()
            return pipeline.__name__, total.item(), total.requires_grad

        with torch.no_grad():
            torch.manual_seed(1)
            plain = make.local()
            torch.manual_seed(1)
            print(dots.join(make()) == plain)
    """)
    run = project.spawn(*LOOPBACK_ONLY, sys.executable, "app.py", HF_HUB_OFFLINE=1).finish()
    assert run.out == "True\n" and "dots:" not in run.err
