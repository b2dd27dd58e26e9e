"""Exclusive write access to a store: a file lock on a disk, and a renewed lease at a URL."""

import json
import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from typing import Any

import filelock
import psutil

from scalable_isomap.config.options import format_option
from scalable_isomap.errors import StoreError
from scalable_isomap.runtime.storage.store import Store

#: An empty array that contains the lock file, since Zarr warns of a foreign file anywhere else.
LOCK_PATH = "work/claim"
#: The lock file on a disk, and the lease's JSON document at a URL.
OWNER_KEY = f"{LOCK_PATH}/holder"
#: The interval between renewals of a lease.
RENEW_SECONDS = 10
#: Another run may take over a lease that has not been renewed for this long.
LEASE_SECONDS = 60
#: If two runs write a lease at once, both read the later write after this delay.
SETTLE_SECONDS = 0.5

#: The ids of leases that this process ended, but could not clear in the store.
_abandoned_lease_ids: set[str] = set()


class FileLock:
    """The lock of a local store. The operating system releases it when its process dies."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._lock = filelock.FileLock(os.path.join(store.url, OWNER_KEY), blocking=False)

    def __enter__(self) -> None:
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise _make_busy_error(self.store) from None

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def check_ownership(self) -> None:
        """Do nothing, since a file lock does not expire."""


class Lease:
    """The lock of a store at a URL: a document that names its owner, renewed by a thread."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._id = uuid.uuid4().hex
        self._renewed_at = 0.0
        self._is_lost = False
        self._renewal_lock = threading.Lock()
        self._stop_event = threading.Event()
        self._renewal_thread = threading.Thread(target=self._renew_until_stopped, daemon=True)

    def __enter__(self) -> None:
        if _is_active(self._read_lease()):
            raise _make_busy_error(self.store)
        try:
            if not self._try_acquire():
                raise _make_busy_error(self.store)
        except BaseException:
            self._release_lease()
            raise
        self._renewal_thread.start()

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._renewal_thread.join()
        self._release_lease()

    def check_ownership(self) -> None:
        """Renew the lease, or raise StoreError if another run has taken it over."""
        with self._renewal_lock:
            if self._is_lost or not self._try_renew():
                self._is_lost = True
                raise StoreError(
                    f"this run lost its lease on {self.store.url} to another run, after it could "
                    f"not renew it for {LEASE_SECONDS:g} s, and has published nothing; run it "
                    "again when the other run has ended"
                )

    def _renew_until_stopped(self) -> None:
        while not (self._stop_event.wait(RENEW_SECONDS) or self._is_lost):
            with suppress(StoreError):  # after an outage, the next renewal succeeds
                self.check_ownership()

    def _try_renew(self) -> bool:
        if not self._is_owner():
            return False
        if time.time() - self._renewed_at >= LEASE_SECONDS:  # another run may be acquiring it
            return self._try_acquire()
        self._write_lease()
        return True

    def _try_acquire(self) -> bool:
        self._write_lease()
        time.sleep(SETTLE_SECONDS)
        return self._is_owner()

    def _release_lease(self) -> None:
        try:
            if self._is_owner():
                self.store.write(OWNER_KEY, b"{}")
        except StoreError:  # other processes wait for it to expire
            _abandoned_lease_ids.add(self._id)

    def _is_owner(self) -> bool:
        return self._read_lease().get("run") == self._id

    def _read_lease(self) -> dict[str, Any]:
        """Read the lease's document. A released, missing or corrupt one is empty."""
        try:
            return dict(json.loads(self.store.read(OWNER_KEY) or "{}"))
        except TypeError, ValueError:
            return {}

    def _write_lease(self) -> None:
        now = time.time()
        lease = {"host": socket.gethostname(), "pid": os.getpid(), "run": self._id, "renewed": now}
        self.store.write(OWNER_KEY, json.dumps(lease).encode())
        self._renewed_at = now


def create_lock(store: Store) -> FileLock | Lease:
    """Return a context manager that holds the store, or raises StoreError if another run does."""
    return FileLock(store) if store.directory else Lease(store)


def _is_active(lease: dict[str, Any]) -> bool:
    """Whether a lease has not expired, and its owner may still be running."""
    if not lease or lease["run"] in _abandoned_lease_ids:
        return False
    if lease["host"] == socket.gethostname() and not psutil.pid_exists(lease["pid"]):
        return False
    return bool(time.time() - lease["renewed"] < LEASE_SECONDS)


def _make_busy_error(store: Store) -> StoreError:
    return StoreError(
        f"another run is using {store.url}; wait for it, or choose another {format_option('store')}"
    )
