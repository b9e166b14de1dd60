"""`dots-worker launch ssh`: workers on servers that have nothing but an SSH login.

One `ssh` connection to each server does everything. First it runs a plain `sh`, which builds the
environment. That shell then becomes the *agent*, and the connection becomes a tunnel for the
worker's sockets and the project's files. SFTP and port forwarding are not used, since a server may
forbid either.

launch.py       The command's own loop, and its Commander
server.py       Keeping one server attached, through lost links
shell.py        The `ssh` process, while it runs `sh`
environment.py  Building the program's Python and packages there
wheels.py       Packing what the server cannot fetch for itself
tunnel.py       The messages of both ends
agent.py        The process on the server, which outlives a lost link for a while
"""
