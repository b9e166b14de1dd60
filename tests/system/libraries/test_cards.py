"""PyTorch, JAX and CuPy on a real card. These run only where there is one."""

import pytest

from dots._slot.cards import count_cards

pytestmark = [pytest.mark.libraries, pytest.mark.skipif(not count_cards(), reason="needs a GPU")]


def test_tensors_and_random_numbers_on_a_card_are_as_in_plain_calls_and_are_reused(project):
    project.script("""
        import torch

        @dots.fork(resources={"gpu": 0.5})
        def use(model, x, row):
            row += 1
            y = torch.nn.functional.dropout(model(x)[0]) + torch.rand(1).cuda()
            return y.detach(), dots.gpus()

        def main(call):
            torch.manual_seed(0)
            model, found = torch.nn.GRU(4, 4).cuda(), []
            for _ in range(3):
                x = torch.rand(3, 4, device="cuda")
                with torch.autocast("cuda"):
                    y = call(model, x, x[1])[0]
                found.append((y.tolist(), y.device, y.dtype))
            return found, torch.rand(1, device="cuda").item()

        assert main(lambda *given: dots.join(use(*given))) == main(use.local)
        print(dots.join(dots.fork(lambda: torch.cuda.is_available())()))
        print(dots.join(dots.fork(len)(torch.ones(1).cuda()), return_exceptions=True))
    """)
    first, second = project.run().out.splitlines()
    assert first == "False" and 'resources={"gpu": 1}' in second
    assert "reused 4" in project.run().err


def test_training_on_a_card_is_the_same_bit_for_bit_after_a_kill(project):
    project.script("""
        import torch
        from torch import nn

        @dots.fork(resources={"gpu": 1})
        def train(seed):
            torch.manual_seed(seed)
            model = nn.Sequential(nn.Linear(8, 256), nn.Dropout(), nn.Linear(256, 1)).cuda()
            s = dots.state([model, torch.optim.Adam(model.parameters()), 0])
            while s[2] < 6:
                mark("step")
                if marks("step") == 4:
                    os.kill(os.getpid(), signal.SIGKILL)
                s[1].zero_grad()
                s[0](torch.randn(32, 8, device="cuda")).square().mean().backward()
                s[1].step()
                s[2] += 1
                dots.checkpoint()
            return [each.tolist() for each in s[0].parameters()]

        resumed = dots.join(train(0))
        print(marks("step"), resumed == train.local(0))
    """)
    assert project.run().out == "7 True\n"


def test_a_spoiled_context_and_memory_that_earlier_threads_hold_fail_no_later_thread(project):
    project.script("""
        import torch

        @dots.fork(resources={"gpu": 1}, checkpoint=False)
        def take(share, keep=""):
            size = int(share * torch.cuda.mem_get_info()[1])
            block = torch.empty(size, dtype=torch.uint8, device="cuda")
            if keep:
                dots.slot_cache()[keep] = block
            return os.getpid()

        @dots.fork(resources={"gpu": 1}, checkpoint=False)
        def take_with_cupy(share):
            import cupy
            cupy.empty(int(share * cupy.cuda.Device().mem_info[1]), "u1")
            return os.getpid()

        @dots.fork(resources={"gpu": 1})
        def spoil():
            return torch.ones(1).cuda()[torch.tensor([5]).cuda()].item()

        pids = [dots.join(take(0.6)), dots.join(take_with_cupy(0.6)), dots.join(take(0.6, "one"))]
        pids.append(dots.join(take(0.6, "another")))
        pids.append(dots.join(take.options(resources={"gpu": 0.7})(0.6)))
        print("assert" in str(dots.join(spoil(), return_exceptions=True)))
        pids.append(dots.join(take(0.6)))
        print([sorted(set(pids), key=pids.index).index(each) for each in pids])
    """)
    assert project.run().out == "True\n[0, 0, 0, 1, 2, 3]\n"


def test_arrays_of_jax_and_cupy_travel_and_are_reused(project):
    pytest.importorskip("cupy")
    project.script("""
        import cupy, jax

        @dots.fork(resources={"gpu": 0.25})
        def double(one, other):
            return 2 * one, 2 * other, other.flags.f_contiguous

        for one, other, order in double.starmap(
            (jax.numpy.ones(2) * n, cupy.ones((2, 2), order="F")) for n in range(2)
        ):
            print(one, one.device.platform, type(other).__module__, other.sum(), order)
    """)
    run = project.run(XLA_PYTHON_CLIENT_PREALLOCATE="false")
    assert run.out == "[0. 0.] gpu cupy 8.0 True\n[2. 2.] gpu cupy 8.0 True\n"
    assert "reused 2" in project.run(XLA_PYTHON_CLIENT_PREALLOCATE="false").err
