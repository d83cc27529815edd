"""Swaps a model's bundle in every worker, or in none: all load it before any serves it."""

import os
import threading
import time
from pathlib import Path

from hoplane_client.errors import Forbidden, InvalidBundle, Unavailable
from hoplane_client.schemas import RolloutResult
from hoplane_engine.errors import HoplaneError
from hoplane_server.logs import logger
from hoplane_server.model import Model
from hoplane_server.roster import Release, Roster, RunFolder, Status, is_alive
from hoplane_server.service import Service
from hoplane_server.state.log import LogUnavailableError

_POLL_SECONDS, _RETRY_SECONDS = 0.05, 2
_PATIENCE_SECONDS = 600


class Rollouts:
    def __init__(self, service: Service, folder: RunFolder, slot: int) -> None:
        self._service, self._folder, self._slot = service, folder, slot
        self._following, self._text = threading.Lock(), b""
        self._roster = Roster(serving={})
        self._installed = dict.fromkeys(service.models, 0)
        self._prepared: tuple[int, Model] | None = None
        self._reported = Status(pid=os.getpid())
        self._retry_at = 0.0
        self.failure = ""

    def start(self) -> None:
        threading.Thread(target=self._keep_following, name="hoplane-roster", daemon=True).start()

    def follow(self) -> bool:
        """Do what the roster asks. Return whether every model is as it says; else see `failure`."""
        with self._following:
            if (text := self._folder.read()) != self._text:
                self._text, self._roster, self._retry_at = text, Roster.model_validate_json(text), 0
            roster, serving = self._roster, self._roster.serving.values()
            behind = [r for r in serving if self._installed.get(r.name) != r.revision]
            if behind and time.monotonic() >= self._retry_at:
                self._catch_up(behind)
            proposed = roster.proposed if roster.proposed and is_alive(roster.proposer) else None
            wanted = {release.revision for release in (proposed, *serving) if release}
            if self._prepared and self._prepared[0] not in wanted:
                self._discard()
            is_current = all(self._installed.get(r.name) == r.revision for r in serving)
            if self._reported.revision != roster.revision:
                error = None if is_current else self.failure
                error = self._prepare(proposed) if proposed else error
                self._reported = Status(pid=os.getpid(), revision=roster.revision, error=error)
                self._folder.report(self._slot, self._reported)
            return is_current

    def roll(self, name: str, bundle: str) -> RolloutResult:
        """Return once every worker serves `bundle`."""
        path = self._allowed(bundle)
        with self._folder.rolling_out():
            try:
                model = self._service.load(name, path, None)
            except LogUnavailableError as error:
                raise Unavailable(f"the bundle cannot be brought up to date: {error}") from None
            except (HoplaneError, OSError, MemoryError) as error:
                raise InvalidBundle(str(error)) from None
            roster = Roster.model_validate_json(self._folder.read())
            revision, previous = roster.revision + 1, roster.serving[name]
            replaced = previous.path, previous.latency.bundle_id
            if replaced == (path, model.latency.bundle_id):  # a retry must not lose the way back
                replaced = previous.replaced or replaced
            release = Release(
                name=name, path=path, latency=model.latency, revision=revision, replaced=replaced
            )
            with self._following:
                self._discard()
                self._prepared = revision, model
                proposal = {"revision": revision, "proposed": release, "proposer": os.getpid()}
                self._folder.announce(roster.model_copy(update=proposal))
            del model
            error_text = self._await_workers(revision)
            serving = roster.serving if error_text else roster.serving | {name: release}
            self._folder.announce(Roster(revision=revision + 1, serving=serving))
            delay = self._await_workers(revision + 1)
        if error_text:
            raise InvalidBundle(f"a worker could not load it: {error_text}")
        if delay:
            raise Unavailable(f"a worker has yet to swap, and keeps trying: {delay}")
        return RolloutResult(
            bundle=str(path),
            bundle_id=release.latency.bundle_id,
            previous_bundle=str(replaced[0]),
            previous_bundle_id=replaced[1],
        )

    def _allowed(self, bundle: str) -> Path:
        """A relative path starts at the working folder, or else at a bundle folder."""
        folders = self._service.config.bundle_dirs
        try:
            paths = [(start / bundle).resolve() for start in (Path(), *folders)]
            inside = [path for path in paths if any(path.is_relative_to(f) for f in folders)]
            if inside:
                return next((path for path in inside if path.is_dir()), inside[0])
        except (OSError, ValueError, RuntimeError):
            raise InvalidBundle("that is not a usable path") from None
        listed = ", ".join(map(str, folders))
        raise Forbidden(f"a bundle must be within {listed}; `serve --bundle-dir` adds folders")

    def _await_workers(self, revision: int) -> str | None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            statuses = self._folder.statuses()
            if all(status.revision == revision for status in statuses):
                return next((status.error for status in statuses if status.error), None)
            time.sleep(_POLL_SECONDS / 5)
        return f"it took over {_PATIENCE_SECONDS} seconds"

    def _keep_following(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            try:
                self.follow()
            except OSError as error:
                logger.error("This worker cannot take part in rollouts: %s", error)
                time.sleep(60)

    def _catch_up(self, behind: list[Release]) -> None:
        for release in behind:
            try:
                self._load(release)
                assert self._prepared
                self._service.install(self._prepared[1])
            except Exception as error:  # the other workers go on, and this one tries again
                if (failure := str(error) or repr(error)) != self.failure:
                    logger.error(
                        "%s cannot be served from %s: %s", release.name, release.path, error
                    )
                self.failure, self._retry_at = failure, time.monotonic() + _RETRY_SECONDS
            else:
                self._prepared, self._installed[release.name] = None, release.revision
                fields = {"model": release.name, "bundle_id": release.latency.bundle_id}
                logger.info("Serving %s", release.path, extra={"fields": fields})

    def _prepare(self, release: Release) -> str | None:
        try:
            self._load(release)
        except Exception as error:  # the proposer passes it on
            return str(error) or type(error).__name__
        return None

    def _load(self, release: Release) -> None:
        if not self._prepared or self._prepared[0] != release.revision:
            self._discard()
            model = self._service.load(release.name, release.path, release.latency)
            self._prepared = release.revision, model

    def _discard(self) -> None:
        if self._prepared:
            self._prepared[1].stop()
        self._prepared = None
