"""`dots-worker`, for machines that have DOTS but not its commands on their path."""

from dots._worker.cli import main

main(prog_name="dots-worker")
