"""A client's address, credentials and retry policy, which can all be pickled, and its retries."""

import os
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc

from understory.errors import DeadlineExceededError, error_of

# A file's path, or its contents.
Pem = str | os.PathLike[str] | bytes

CHANNEL_OPTIONS: dict[str, str | int] = {
    "grpc.lb_policy_name": "round_robin",
    "grpc.max_receive_message_length": -1,  # GetModel and Fit reply in one message of any size.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.dns_min_time_between_resolutions_ms": 1000,
    "grpc.use_local_subchannel_pool": 1,
    # Detects a server lost in mid-call. By default, servers allow only one ping in five minutes.
    "grpc.keepalive_time_ms": 330_000,
}

# A server cancels the calls that outlast its draining, and aborts one that stalls when it is full.
TRANSIENT = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.ABORTED)
REPLICAS_IN_ROUND = 32


@dataclass(frozen=True)
class Tls:
    """A client's TLS settings. Each certificate or key is a PEM file's path, or its bytes.

    Attributes:
        ca: The authorities to trust, in place of the usual roots.
        cert: The client's own certificate, for mutual TLS.
        key: That certificate's private key.
        server_name: The name that the server's certificate must have, if not the address's.
    """

    ca: Pem | None = None
    cert: Pem | None = None
    key: Pem | None = field(default=None, repr=False)
    server_name: str | None = None

    def __post_init__(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise ValueError("mutual TLS needs both cert and key")
        for name in ("ca", "cert", "key"):
            pem = getattr(self, name)
            if pem is not None and not isinstance(pem, bytes):
                # Read now, so that a pickled client needs no files where it is unpickled.
                object.__setattr__(self, name, Path(pem).read_bytes())
            if pem is not None and b"-----BEGIN" not in getattr(self, name):
                raise ValueError(f"the TLS {name} is not in PEM format")

    def credentials(self) -> grpc.ChannelCredentials:
        pems: list[Any] = [self.ca, self.key, self.cert]
        return grpc.ssl_channel_credentials(*pems)


@dataclass(frozen=True)
class Retry:
    """How often a call is tried, and the seconds between tries, which double up to the longest.

    The count of attempts starts again whenever a stream delivers new rows.
    """

    attempts: int = 7
    first_wait: float = 0.1
    longest_wait: float = 5.0

    def __post_init__(self) -> None:
        if self.attempts < 1 or not 0 <= self.first_wait <= self.longest_wait:
            raise ValueError("Retry needs attempts >= 1 and 0 <= first_wait <= longest_wait")


@dataclass(frozen=True)
class Connection:
    address: str
    tls: Tls | None
    token: str | Callable[[], str] | None = field(repr=False)
    timeout: float | None
    retry: Retry
    options: dict[str, str | int]

    def open(self) -> grpc.Channel:
        options = CHANNEL_OPTIONS | self.options
        if self.tls is None:
            return grpc.insecure_channel(self.address, list(options.items()))
        if self.tls.server_name:
            options["grpc.ssl_target_name_override"] = self.tls.server_name
        return grpc.secure_channel(self.address, self.tls.credentials(), list(options.items()))


class Attempts:
    """Tracks the deadline and the retries across all the RPCs that one client method makes."""

    def __init__(self, connection: Connection, options: Any) -> None:
        self._connection = connection
        metadata = options.get("metadata") or {}
        self._metadata = [
            (key.lower(), value if isinstance(value, bytes) else str(value))
            for key, value in metadata.items()
        ]
        # So that all the calls of one operation reach the same one of a label's versions.
        if all(key != "understory-key" for key, _ in self._metadata):
            self._metadata.append(("understory-key", os.urandom(8).hex()))
        timeout = options.get("timeout", connection.timeout)
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._failures = self._lacking = 0

    def _left(self) -> float | None:
        return None if self._deadline is None else self._deadline - time.monotonic()

    def settings(self) -> dict[str, Any]:
        """gRPC's arguments for the next try."""
        token = self._connection.token
        token = token() if callable(token) else token
        bearer = [] if token is None else [("authorization", f"Bearer {token.strip()}")]
        return {"timeout": self._left(), "metadata": (*self._metadata, *bearer)}

    def advanced(self) -> None:
        """Notes that a stream has delivered new rows, which starts the count of tries again."""
        self._failures = 0

    def wait_after(self, failure: Any, pinned: bool) -> float:
        """The seconds until the next try. Raises the failure if there is to be none."""
        code, retry = failure.code(), self._connection.retry
        trailers = dict(failure.trailing_metadata() or ())
        details = trailers.get("grpc-status-details-bin", b"")
        error = error_of(code, failure.details() or "", details)
        if (version := trailers.get("understory-version", "")).isdigit():
            error.version = int(version)
        transient = code in TRANSIENT
        if pinned and code == grpc.StatusCode.NOT_FOUND:
            # During a rollout some replicas lack the version, and the next is tried at once.
            transient, self._lacking = True, self._lacking + 1
            if self._lacking % REPLICAS_IN_ROUND and retry.attempts > 1:
                return 0
        self._failures += 1
        if not transient or self._failures >= retry.attempts:
            raise error from None
        wait = min(retry.first_wait * 2.0 ** min(self._failures - 1, 64), retry.longest_wait)
        wait *= random.uniform(0.5, 1)
        pushback = trailers.get("grpc-retry-pushback-ms", "0")
        if not pushback.isdigit():  # By gRPC's convention, that forbids a retry.
            raise error from None
        wait = max(wait, int(pushback) / 1000)
        left = self._left()
        if left is not None and wait >= left:
            raise DeadlineExceededError(f"the timeout leaves no time to retry: {error}") from error
        return wait
