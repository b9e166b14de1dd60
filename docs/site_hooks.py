"""Puts the examples into the site, so that links to them work there as they do in the files."""

from pathlib import Path

from mkdocs.structure.files import File

EXAMPLES = Path(__file__).parents[1] / "examples"


def on_files(files, config):
    for path in sorted(EXAMPLES.glob("*.py")):
        files.append(File.generated(config, f"examples/{path.name}.txt", abs_src_path=str(path)))


def on_page_markdown(markdown, **_):
    for path in EXAMPLES.glob("*.py"):
        markdown = markdown.replace(f"(../examples/{path.name})", f"(examples/{path.name}.txt)")
    return markdown
