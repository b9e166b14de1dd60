"""CuPy's views and seeds, as far as they can be tried with no card."""

import pytest

pytestmark = pytest.mark.device


def test_views_are_found_and_remade_where_they_were(project):
    project.script("""
        import cupy, numpy
        from dots._keys import views
        from dots._values.foreign import reduce_view

        def at(address, order):
            memory = cupy.cuda.UnownedMemory(address, 96, None, 0)
            return cupy.ndarray((3, 4), float, cupy.cuda.MemoryPointer(memory, 0), order=order)

        def place(array):
            return array.data.ptr, array.shape, array.strides, array.dtype

        picks = lambda x: x[2], lambda x: x.T, lambda x: x[::-1, 1::2], lambda x: x[2, 3]
        for order in "CF":
            for pick in picks:
                whole, beside, copy = (at(each, order) for each in (4096, 4096 + 96, 8192))
                found = views.find([numpy.ones(2), beside, whole, part := pick(whole)])
                assert list(found) == [id(part)] and found[id(part)].whole is whole
                make, (_, *given) = reduce_view(part, found[id(part)])
                assert place(make(copy, *given)) == place(pick(copy))
    """)
    project.run()


# CuPy's own generators, over a cuRAND that does nothing. The real one is not installed.
WITHOUT_A_CARD = """
    import types, cupy, cupy_backends.cuda.libs

    class Idle:
        def __getattr__(self, name):
            return lambda *_: 0

    cupy_backends.cuda.libs.curand = Idle()
    cupy.cuda.Device = lambda: types.SimpleNamespace(id=0)
    cupy.cuda.device.get_device_id = lambda: 0
"""


def test_a_thread_draws_with_its_own_seed_and_never_as_if_with_anothers(project):
    project.write("site-packages/no_card.py", WITHOUT_A_CARD)
    project.script("""
        import cupy, no_card

        @dots.fork(checkpoint=False)
        def draw(seed=None):
            assert no_card
            if seed:
                cupy.random.seed(seed)
            return cupy.random.get_random_state()._get_seed(1)

        def drawn(*seeds):
            return [dots.join(draw(each), return_exceptions=True) for each in seeds]

        print(len(set(drawn(1, None, 1, None))))
        cupy.random.seed(5)
        print(dots.join(dots.fork(lambda: cupy.dtype("f4").itemsize)()))
        print(["pass the thread a seed" in str(each) or each for each in drawn(None, 2, None)])
        print(draw.local(), draw.local())
    """)
    run = project.run(PYTHONPATH=project.folder / "site-packages", DOTS_SLOTS=1)
    assert run.out == "3\n4\n[True, 2, True]\n5 6\n"
