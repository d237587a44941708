"""An example plug-in for Tidebook: the source `git` and the destination `zip`."""
