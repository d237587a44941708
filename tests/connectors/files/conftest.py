from support.stores import ssh_server, store  # noqa: F401
