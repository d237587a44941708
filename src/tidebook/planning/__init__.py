"""Working out which units a job has to do. Everything here is pure: no clock and no I/O."""
