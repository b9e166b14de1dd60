"""`dots-worker launch ray`, on a real Ray in a network that has only loopback."""

import shutil
import tempfile

import pytest

from support import BIN, wait_until

pytestmark = pytest.mark.cluster


@pytest.fixture
def ray(project, inside):
    # These keep Ray from looking for a public route and for a cloud's metadata.
    project.write("ray_bootstrap_config.yaml", "provider: {type: local}\n")
    project.env |= {
        "HOME": str(project.folder),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_TMPDIR": tempfile.mkdtemp(),  # Short, for its sockets.
    }
    project.script(
        """
        import ray
        context = ray.init(address="local", num_cpus=2, num_gpus=0, resources={"TPU": 0},
                           include_dashboard=False, _node_ip_address="127.0.0.1")
        print(context.address_info["gcs_address"], flush=True)
        signal.pause()
        """,
        "head.py",
    )
    head = project.spawn(*inside, BIN / "python", "head.py")
    yield wait_until(lambda: head.out.strip())
    project.close()
    shutil.rmtree(project.env["RAY_TMPDIR"])


def test_a_killed_worker_is_replaced_and_ctrl_c_ends_them_all(project, inside, ray):
    project.commander(prefix=inside)
    command = BIN / "dots-worker", "launch", "ray", "--workers", 2, "--address", ray
    launcher = project.spawn(*inside, *command)
    project.script("""
        @dots.fork
        def square(n):
            mark("began"), await_mark("go")
            return n * n
        print(dots.join([square(n) for n in range(4)]))
    """)
    program = project.spawn(*inside, BIN / "python", "app.py")
    victim = project.await_mark("began", 2)[0]
    next(each for each in project.slots() if each.pid == victim).parent().kill()
    assert len(set(project.await_mark("began", 3))) == 3
    project.mark("go")
    assert program.finish().out == "[0, 1, 4, 9]\n"
    launcher.interrupt()
    assert launcher.finish().err.count("asked for") == 3
    wait_until(lambda: not project.report("workers", prefix=inside))
