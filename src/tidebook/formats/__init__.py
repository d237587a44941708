"""Readers and writers of file formats. Start with read.py and write.py."""
