"""PyTorch, Triton, JAX and CuPy on a real card. These run only where there is one."""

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


# `same` takes a function that makes its calls through the one that it is given.
SAME = """
    def same(use):
        def forked(function, *given):
            return dots.join(dots.fork(function, resources={"gpu": 0.5})(*given))

        plain, got = use(lambda function, *given: function(*given)), use(forked)
        assert got == plain, (got, plain)
"""


def test_what_the_card_is_still_writing_arrives_as_it_will_be(project):
    pytest.importorskip("cupy")
    project.script(f"""{SAME}
    import cupy, torch

    def late(value):
        x = torch.ones(1000, device="cuda")
        for each in (0, value):  # To load a kernel would wait for the card.
            torch.cuda.synchronize(), torch.cuda._sleep(10**9 * bool(each))
            y = (x * each).to("cpu", non_blocking=True)
        return y

    def on_another_stream():
        square, out = cupy.ones((8192, 8192)), cupy.zeros(4)
        cupy.cuda.Device().synchronize()
        with cupy.cuda.Stream(non_blocking=True):
            [square @ square for _ in range(10)]
            out += 1
        return out

    def settled(array):
        torch.cuda.synchronize()
        return array.tolist()

    same(lambda call: settled(call(late, 2)))
    same(lambda call: settled(call(lambda: late(3).numpy())))
    same(lambda call: call(settled, late(4)))
    same(lambda call: settled(call(on_another_stream)))
    same(lambda call: call(settled, on_another_stream()))
    """)
    project.run()


def test_pinned_tensors_newer_types_and_the_flags_for_cards_travel(project):
    project.script(f"""{SAME}
    import torch

    def flags():
        cuda = torch.backends.cuda
        libraries = cuda.preferred_linalg_library().name, cuda.preferred_blas_library().name
        return libraries, torch.backends.cudnn.benchmark_limit

    same(lambda call: call(lambda x: x, torch.ones(3).pin_memory()).tolist())
    for kind in torch.float8_e4m3fn, torch.uint16, torch.bfloat16:
        same(lambda call: repr(call(lambda x: x, torch.arange(4).to(kind).cuda()[1:])))
    for linalg, blas, limit in ("cusolver", "cublaslt", 3), ("default", "cublas", 10):
        torch.backends.cuda.preferred_linalg_library(linalg)
        torch.backends.cuda.preferred_blas_library(blas)
        torch.backends.cudnn.benchmark_limit = limit
        same(lambda call: call(flags))
    """)
    project.run()


def test_attention_uses_the_kernel_that_the_program_put_first(project):
    project.script(f"""{SAME}
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    def chosen():
        x = torch.ones(2, 4, 128, 64, device="cuda", dtype=torch.half)
        return torch._fused_sdp_choice(x, x, x)

    chosen()
    kernels = [SDPBackend.MATH, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.FLASH_ATTENTION]
    for order in kernels, kernels[1:], kernels[::-1]:
        with sdpa_kernel(order, set_priority=True):
            same(lambda call: call(chosen))
        same(lambda call: call(chosen))
    """)
    project.run(DOTS_SLOTS=1, DOTS_FRESH=1)


def test_a_jax_array_that_is_kept_off_the_card_stays_off_it(project):
    project.script(f"""{SAME}
    import jax

    def about(x):
        return (x + 1).device.platform, x.weak_type, x.tolist()

    for platform in "cpu", "gpu":
        x = jax.device_put(jax.numpy.asarray(2.0), jax.devices(platform)[0])
        same(lambda call: (call(about, x), about(call(lambda y: y, x))))
    """)
    project.run(XLA_PYTHON_CLIENT_PREALLOCATE="false")


def test_views_of_a_cupy_array_stay_views(project):
    pytest.importorskip("cupy")
    project.script(f"""{SAME}
    import cupy

    def add(whole, part):
        part += 1
        return whole.tolist(), whole, part

    def use(call):
        whole = cupy.arange(12).reshape(3, 4).copy(order)
        before, whole, part = call(add, whole, pick(whole))
        return before, call(add, whole, part)[0]

    picks = lambda x: x[1], lambda x: x[1].copy(), lambda x: x.T, lambda x: x[::-1, 1::2]
    for order in "CF":
        for pick in picks:
            same(use)
    """)
    project.run()


def test_a_thread_draws_from_cupy_with_its_own_seed_and_never_as_if_with_the_programs(project):
    pytest.importorskip("cupy")
    project.script(f"""{SAME}
    import cupy

    def draw(seed=None):
        if seed:
            cupy.random.seed(seed)
        return cupy.random.rand().item()

    forked = dots.fork(draw, resources=dict(gpu=0.5))
    print(len({{dots.join(forked(seed)) for seed in (1, None, 1, None)}}))
    cupy.random.seed(5)
    x = cupy.random.rand(3)
    same(lambda call: call(lambda: cupy.sum(x).item()))
    same(lambda call: call(draw, 2))
    print(dots.join(forked(), return_exceptions=True))
    """)
    distinct, refusal = project.run().out.splitlines()
    assert distinct == "3" and "pass the thread a seed" in refusal


def test_triton_kernels_of_a_script_run_are_reused_and_count_by_their_helpers(project):
    pytest.importorskip("triton")
    script = """
        import torch, triton, triton.language as tl

        @triton.jit
        def scaled(x):
            return x * FACTOR

        @triton.autotune([triton.Config({"BLOCK": x}) for x in (32, 64)], ["n"], restore_value=["x"])
        @triton.jit
        def scale(x, n, BLOCK: tl.constexpr):
            at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.store(x + at, scaled(tl.load(x + at, at < n)), at < n)

        @dots.fork(resources={"gpu": 0.5})
        def total(n):
            scale[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x := torch.ones(n).cuda(), n)
            return int(x.sum())

        print(dots.join(total(100)), total.local(100), dots.join(total(101)))
    """  # fmt: skip # noqa: E501
    for factor, is_reused in (2, False), (2, True), (3, False):
        project.script(script.replace("FACTOR", str(factor)))
        run = project.run()
        assert run.out == f"{100 * factor} {100 * factor} {101 * factor}\n"
        assert ("reused 2" in run.err) == is_reused, run.err
