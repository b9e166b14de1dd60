"""Classes and functions of libraries that pickle cannot name are the library's own in a thread."""

NAMES = """
    polars.col polars.exceptions.PanicException pyarrow.MonthDayNano pyarrow.VersionInfo
    pyexpat.XMLParserType scipy.linalg.blas.dgemm scipy.sparse.linalg.SuperLU signal.ItimerError
    sys.float_info sys.version_info
""".split()


def test_each_is_itself_as_a_global_an_argument_a_result_and_in_a_closure(project):
    project.script(f"""
        from pkgutil import resolve_name

        def holding(held):
            def check(name, given):
                return [each is resolve_name(name) for each in (thing, held, given)], held
            return check

        for name in {NAMES}:
            thing = resolve_name(name)
            found, result = dots.join(dots.fork(holding(thing))(name, thing))
            assert all(found) and result is thing, (name, found)
    """)
    project.run()
    assert f"reused {len(NAMES)}" in project.run().err


def test_compiled_functions_of_one_type_are_told_apart_wherever_they_are_held(project):
    project.write("measures.py", "from scipy.linalg.blas import dasum as measure")
    project.script("""
        import measures
        from scipy.linalg import blas

        def holding(measure):
            return lambda x: measure(x)

        for measure in blas.dasum, blas.dnrm2:
            measures.measure = measure
            ways = lambda x: measure(x), lambda x: measures.measure(x), holding(measure), measure
            print(*(dots.join(dots.fork(each)([3.0, 4.0])) for each in ways))
    """)
    assert project.run().out == "7.0 7.0 7.0 7.0\n5.0 5.0 5.0 5.0\n"


def test_a_class_that_a_library_makes_and_keeps_later_is_still_sent(project):
    library = """
        Model = None

        def configure(size):
            global Model
            Model = type(f"Model{size}", (), {"size": size})
    """
    project.write("site-packages/models.py", library)
    project.script("""
        import models

        models.configure(3)
        print(dots.join(dots.fork(lambda kind: kind.size)(models.Model)))
    """)
    assert project.run(PYTHONPATH=project.folder / "site-packages").out == "3\n"
