"""Progress bars."""

import sys

import pytest

pytestmark = pytest.mark.usefixtures("standing")

APP = """
@dots.fork
def double(n):
    print("doubling", n)
    return 2 * n

dots.join([double(n) for n in range(3)])
print(sum(dots.join([double(n) for n in range(5)], progress=True)))
print(sum(double.map(range(6), progress=True)))
print(sum(double.map(iter(range(6)), progress=True)))
"""


@pytest.mark.parametrize("terminal", [False, True])
def test_a_bar_tells_replayed_work_apart_and_leaves_stdout_alone(project, terminal):
    project.script(APP)
    run = project.run(TTY_COMPATIBLE=int(terminal), TERM="xterm")
    assert [line for line in run.out.splitlines() if "doubling" not in line] == ["20", "30", "30"]
    assert run.out.count("doubling") == 6 and ("\x1b[" in run.err) == terminal
    for text in ("5/5, 3 reused", "6/6, 5 reused", "double 6, 6 reused"):
        assert text in run.err
    assert terminal or run.err.count("\n") == 4


def test_a_notebook_gets_one_display_that_is_updated(project):
    project.script(f"""
        from jupyter_client import KernelManager
        manager = KernelManager(transport="ipc", ip="kernel")
        manager.kernel_spec.argv[0] = {sys.executable!r}
        manager.start_kernel()
        client = manager.client()
        client.wait_for_ready()
        def show(message):
            if "display_data" in message["msg_type"]:
                print(message["msg_type"], message["content"]["data"]["text/plain"])
        code = "import dots; f = dots.fork(abs); await f(1); x = list(f.map([1, 2], progress=True))"
        client.execute_interactive(code, output_hook=show)
        manager.shutdown_kernel()
    """)
    first, *_, last = project.run().out.splitlines()
    assert first.startswith("display_data") and "2/2, 1 reused" in last
    assert last.startswith("update_display_data")
