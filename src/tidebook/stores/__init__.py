"""Places that hold files: local folders, object stores and SFTP servers."""
