"""The Commander: schedules threads and keeps the history. Its interface is `dots-commander`."""
