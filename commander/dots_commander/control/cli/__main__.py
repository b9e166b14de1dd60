"""`python -m dots_commander.control.cli` is `dots-commander`."""

from dots_commander.control.cli import main

main(prog_name="dots-commander")
