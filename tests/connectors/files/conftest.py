from support.stores import s3_endpoint, ssh_server, store  # noqa: F401
