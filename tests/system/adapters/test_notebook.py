"""What threads display in a notebook, and the figures that they leave open."""

import json

import pytest

# It prints what each cell has shown: text as it is, and a picture as a checksum.
DRIVER = """
    import json, sys, zlib
    from jupyter_client.manager import start_new_kernel

    def note(message):
        kind, content = message["msg_type"], message["content"]
        if kind in ("display_data", "update_display_data"):
            data = {k: v if len(str(v)) < 50 else zlib.crc32(str(v).encode())
                    for k, v in content["data"].items()}
            data.pop("image/svg+xml", None) and data.update(svg=True)  # It has the date.
            cells[-1].append([kind, data])
        elif kind in ("error", "clear_output"):
            cells[-1].append([kind, content.get("evalue")])
        elif kind == "stream" and content["name"] == "stdout" and content["text"].strip():
            cells[-1].append([kind, content["text"].strip()])

    manager, client = start_new_kernel()
    cells = []
    for cell in open("cells.txt").read().split("---\\n"):
        cells.append([])
        client.execute_interactive(cell, output_hook=note)
    manager.shutdown_kernel()
    print(json.dumps(cells))
"""
CELLS = """
    import dots
    run = lambda function, *args: dots.join(dots.fork(function)(*args))
    run(lambda: display([1, 2]))
    ---
    def rich():
        from IPython.display import HTML, clear_output, display
        import pandas, PIL.Image
        print(type(__import__("IPython").get_ipython()).__name__, end="")
        display(HTML("<b>" + "large" * 100_000), pandas.DataFrame({"a": [1]}))
        display("old", display_id="one").update("new")
        clear_output(wait=True)
        display(PIL.Image.new("RGB", (2, 2)))
    run(rich)
    ---
    import matplotlib.pyplot as plt
    def plot(n, show=False):
        plt.plot([0, n])
        show and plt.show()
    run(plot, 1, True)
    ---
    run(plot, 2)
    ---
    run(plot, 3)
    ---
    def returned():
        plot(4)
        return plt.gcf()
    run(returned).gca().set_title("added later");
    ---
    def parent():
        plot(5)
        run(lambda: plt.close(plt.figure()))
        plot(6)
        raise ValueError("late")
    run(parent)
    ---
    %config InlineBackend.figure_format = "retina"
    run(plot, 7)
    ---
    from matplotlib_inline.backend_inline import set_matplotlib_formats
    set_matplotlib_formats("svg")
    run(plot, 8)
    ---
    plt.ioff()
    run(plot, 9)
"""


def run_cells(project, **env):
    project.write("drive.py", DRIVER)
    return json.loads(project.run("drive.py", HOME=project.root, DOTS_SLOTS=1, **env).out)


@pytest.mark.slow
def test_cells_show_what_plain_calls_show(project):
    project.write("cells.txt", CELLS)
    plain = run_cells(project, DOTS_SERIAL=1)
    assert list(map(len, plain)) == [1, 7, 1, 1, 1, 1, 2, 1, 1, 0]
    plain[6].reverse()  # A thread's figures come at its end, and so before its error.
    assert run_cells(project) == plain


@pytest.mark.slow
def test_a_thread_that_displays_is_reused_by_the_next_kernel(project):
    cells = """
        import dots, matplotlib.pyplot as plt
        @dots.fork
        def draw():
            display(1)
            plt.plot([0, 1])
            return plt.gcf()
        dots.join(draw());
    """
    project.write("cells.txt", cells)
    [[number, figure]] = run_cells(project)
    assert number[1] == {"text/plain": "1"} and run_cells(project) == [[figure]]


def test_a_scripts_threads_have_their_own_figures_and_load_nothing_for_notebooks(project):
    project.script("""
        import sys
        import matplotlib.pyplot as plt

        @dots.fork
        def count(n):
            if n % 100 == 0:
                plt.figure()
            if n == 1000:
                assert dots.join(count(2000)) == (1, False)
            return len(plt.get_fignums()), "dots._slot.displays" in sys.modules

        print([n for n, found in enumerate(count.map(range(1001))) if found != (n % 100 == 0, 0)])
    """)
    assert project.run(DOTS_SLOTS=1, MPLBACKEND="agg").out == "[]\n"
