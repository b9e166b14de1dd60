"""What `dots-commander` and `dots-worker` share. `import dots` does not load this."""

from typing import Any

import click

from dots._errors import DotsError


class Commands(click.Group):
    """Any error, also in the usage, is one message and the status 1, as in the other commands."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        kwargs["standalone_mode"] = False
        try:
            return super().main(*args, **kwargs)
        except click.ClickException as error:
            error.show()
        except click.Abort:
            raise SystemExit(130) from None
        except (DotsError, OSError) as error:
            click.echo(f"Error: {error}", err=True)
        raise SystemExit(1)
