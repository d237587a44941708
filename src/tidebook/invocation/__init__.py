"""Turns the arguments of a command into a validated selection of jobs, and runs it in this process or a new one."""
