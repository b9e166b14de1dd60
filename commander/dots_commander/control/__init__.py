"""How people see and steer a Commander: its queries and traces, the command and the page."""
