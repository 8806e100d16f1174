"""Until stdin closes, prints a line of JSON for each change of workers, warning or error."""

import json
import os
import sys
import threading
from typing import NoReturn

from .._common.extras import require
from ..errors import Error

#: At a port that is open but is not Ray's head, Ray would go on trying for many minutes.
_JOIN_SECONDS = 60


def main() -> None:
    # Ray prints as it pleases, so the party gets a stream of its own.
    reports = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    threading.Thread(target=_end_with_the_party, daemon=True).start()
    mandate = json.loads(sys.argv[1])

    def tell(**entry: object) -> None:
        print(json.dumps(entry), file=reports, flush=True)

    def fail(message: str) -> NoReturn:
        tell(error=message)
        # An orderly exit can wait for a cluster that has gone.
        os._exit(1)

    silence = f"Ray did not answer at {mandate['address']}; ray_address needs the head's --port"
    watchdog = threading.Timer(_JOIN_SECONDS, fail, [silence])
    watchdog.start()
    try:
        require("ray", "cluster")
        from .supervisor import supervise

        for cards in supervise(**mandate, warn=lambda message: tell(warning=message)):
            watchdog.cancel()
            tell(workers=cards)
    except Exception as cause:
        last = str(cause).strip().rpartition("\n")[2]
        fail(str(cause) if isinstance(cause, Error) else f"Ray failed: {last or repr(cause)}")


def _end_with_the_party() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    main()
