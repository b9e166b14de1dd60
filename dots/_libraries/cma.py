"""The stopwatches in pycma's strategies and loggers, which hold the time of day."""

from dots._keys.registry import register

register("cma.ElapsedWCTime", key=lambda watch: (watch._time_offset, bool(watch.paused)))
