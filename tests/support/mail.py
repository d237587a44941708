"""A real SMTP server on loopback."""

import email
import email.policy
from contextlib import contextmanager

from aiosmtpd.controller import Controller

from support.servers import free_port


class Mailbox:
    def __init__(self):
        self.port = free_port()
        self.messages = []

    async def handle_DATA(self, server, session, envelope):
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    @contextmanager
    def open(self, **options):
        controller = Controller(self, hostname="127.0.0.1", port=self.port, server_hostname="localhost", **options)
        controller.start()
        try:
            yield self
        finally:
            controller.stop()

    def take(self):
        """The subject and text of each message since the last call."""
        messages, self.messages = self.messages, []
        return [(message["Subject"], message.get_content()) for message in messages]
