"""APIs as sources and destinations."""
