"""Turns a call into checked work and runs it, in this process or in a new one."""
