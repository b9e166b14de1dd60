"""How the program shows rich output, if it runs in IPython. That travels with each fork's code."""

import json
import os
import sys
from typing import Any, NamedTuple

INLINE = "module://matplotlib_inline.backend_inline"
_WITHOUT_WINDOWS = "agg", "cairo", "pdf", "pgf", "ps", "svg", "template"


class Display(NamedTuple):
    types: list[str]  # The MIME types that its front end takes.
    shell_class: str  # By whose name libraries such as Plotly choose how to display.
    backend: str = ""  # For Matplotlib. A slot has no window, so any other is drawn inline.
    shows_open_figures: bool = True
    figure_formats: list[str] | None = None
    figure_options: dict[str, Any] | None = None


def shell() -> Any:
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()


def describe() -> str:
    """Returns its `Display` as JSON, or nothing outside IPython."""
    try:
        return json.dumps(_display_of(its), default=lambda _: None) if (its := shell()) else ""
    except Exception:  # Some front ends only imitate IPython's shell.
        return ""


def _display_of(its: Any) -> Display:
    shell_class = f"{type(its).__module__}.{type(its).__name__}"
    display = Display(sorted(its.display_formatter.active_types), shell_class)
    if hasattr(its, "kernel"):
        backend, matplotlib = os.environ.get("MPLBACKEND"), sys.modules.get("matplotlib")
        if matplotlib:
            backend = dict.get(matplotlib.rcParams, "backend")  # This chooses none.
        name = str(backend).lower()
        display = display._replace(backend=name if name in _WITHOUT_WINDOWS else INLINE)
        if matplotlib and (inline := sys.modules.get("matplotlib_inline.backend_inline")):
            config = inline.InlineBackend.instance()
            display = display._replace(
                shows_open_figures=matplotlib.is_interactive(),
                figure_formats=_figure_formats(its, config),
                figure_options=config.print_figure_kwargs,
            )
    return display


def _figure_formats(its: Any, config: Any) -> list[str]:
    """`set_matplotlib_formats` changes the formatters, and leaves the configuration as it is."""
    figure, formats = sys.modules["matplotlib.figure"].Figure, []
    for formatter in its.display_formatter.formatters.values():
        if printer := formatter.type_printers.get(figure):
            is_retina = getattr(getattr(printer, "func", None), "__name__", "") == "retina_figure"
            formats.append("retina" if is_retina else getattr(printer, "keywords", {}).get("fmt"))
    return sorted(filter(None, formats) if any(formats) else config.figure_formats)
