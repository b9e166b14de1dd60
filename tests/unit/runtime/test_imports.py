"""Each kind of process loads only what it uses."""

import subprocess
import sys


def modules_after(code):
    command = [sys.executable, "-c", f"import sys; {code}; print(*sys.modules)"]
    return set(subprocess.check_output(command, text=True).split())


def test_the_commander_and_its_command_load_nothing_for_running_threads():
    loaded = modules_after("import dots_commander.server.loop, dots_commander.control.cli")
    assert loaded.isdisjoint({"dots._api", "dots._keys", "cloudpickle"})


def test_the_public_names_are_still_there_beside_the_commander():
    assert "dots._threads.calls" in modules_after("import dots_commander; from dots import fork")


def test_a_program_and_a_worker_load_no_heavy_module_that_they_can_do_without():
    loaded = modules_after("import gc, dots._worker.supervisor; assert gc.isenabled()")
    assert "dots._threads.calls" in loaded
    assert loaded.isdisjoint(
        {"asyncio", "click", "importlib.metadata", "importlib.resources", "numpy", "rich"}
    )
