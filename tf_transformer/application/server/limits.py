"""What the server accepts at most."""

import dataclasses

from tf_transformer.settings import Settings, setting

STALL_SECONDS = 30  # For a client to send its header, again its body, and to read the answer.
GRACE_SECONDS = 20  # For requests to finish after SIGTERM. Kubernetes allows 30.
BODIES_IN_MEMORY = 64  # Of the largest size.


@dataclasses.dataclass(frozen=True)
class Limits(Settings):
    """Past any of these, a request is refused before the model sees it."""

    max_body_bytes: int = setting(
        1_000_000, "A larger request body gets status 413.", minimum=1, heading="Limits"
    )
    max_characters: int = setting(
        100_000, "A request with more text than this gets status 413.", minimum=1
    )
    max_requests: int = setting(
        256, "While this many requests wait for the model, another gets status 429.", minimum=1
    )
