"""The same look inside either kind of store. The `store` fixture gives each in turn."""

import re
from contextlib import suppress

from support import CHECKSUM_BYTES, DIM, HEADER_BYTES, overwrite

#: Of the gallery that `support.create` makes.
RECORD_BYTES = 4 * (DIM + 1) + CHECKSUM_BYTES


class InSqlite:
    def take(self, deployment):
        """Puts a stopped deployment's servers on this store, and returns it."""
        return deployment

    def new_settings(self):
        """What a new server's config needs for it."""
        return {}

    def records(self, deployment, server):
        """The records that are stored and not erased, whether committed or not."""
        records = []
        for path in deployment.data(server).rglob("*.seg"):
            with suppress(FileNotFoundError):
                content = path.read_bytes()[HEADER_BYTES:]
                records += re.findall(b"(?s).{%d}" % RECORD_BYTES, content)
        return list(filter(any, records))

    def damage(self, deployment, server, slot):
        [path] = deployment.data(server).rglob("*.seg")
        overwrite(path, HEADER_BYTES + slot * RECORD_BYTES, b"damaged!")


class InPostgres:
    def __init__(self, postgres):
        self.postgres = postgres

    def take(self, deployment):
        self.postgres.take(deployment)
        return deployment

    def new_settings(self):
        return {"database": self.postgres.new_database()}

    def records(self, deployment, server):
        sql = "SELECT encode(record, 'hex') FROM shares ORDER BY slot"
        return list(map(bytes.fromhex, self.postgres.sql(deployment.database(server), sql)))

    def damage(self, deployment, server, slot):
        sql = "UPDATE shares SET record = overlay(record PLACING 'damaged!' FROM 1)"
        self.postgres.sql(deployment.database(server), f"{sql} WHERE slot = {slot}")
