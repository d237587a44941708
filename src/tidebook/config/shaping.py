"""The keys beside `from` and `to` that shape a load's rows."""

from tidebook.config.model import Model


class Shaping(Model):
    pass
