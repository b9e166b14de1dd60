import pytest


@pytest.fixture
def rerun(project):
    """Runs the app, and returns what it printed and how many threads marked that they ran."""

    def rerun(*arguments, **env):
        before = len(project.marks("ran"))
        out = project.run("app.py", *arguments, **env).out.strip()
        return out, len(project.marks("ran")) - before

    return rerun
