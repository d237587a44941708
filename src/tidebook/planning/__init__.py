"""Windows, keys and plans. Pure: no clock and no I/O."""
