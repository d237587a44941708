"""Files as a source and as a destination, in local folders, object stores and over SFTP."""
