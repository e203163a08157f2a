"""`transpile profile`: run a script as it is, and say where its compile time goes.

The script has a process of its own. There `launch` sets the probes, which write `events` to a log
through the `recorder`. This process reads the log into `results`, so it can report on any ending.
"""
