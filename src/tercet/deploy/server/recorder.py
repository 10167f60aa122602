"""The log, written from the event loop. Requests that arrive together share one commit."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tercet.deploy.log import Entry, LogError, LogWriter
from tercet.deploy.server import logger


class Recorder:
    def __init__(self, path: Path) -> None:
        self._writer = LogWriter(path)
        self._thread = ThreadPoolExecutor(1, "tercet-log")
        self._turn = asyncio.Lock()
        self._waiting: list[Entry] = []
        self._next_commit: asyncio.Task[bool] | None = None
        self._is_failing = False

    async def add_predictions(self, entries: Sequence[Entry]) -> bool:
        """Wait until the entries are in the log, or return False if it cannot take them."""
        self._waiting += entries
        self._next_commit = self._next_commit or asyncio.create_task(self._commit())
        return await asyncio.shield(self._next_commit)

    async def add_feedback(self, labels: Sequence[tuple[str, str, Any]]) -> None:
        await asyncio.wrap_future(self._thread.submit(self._writer.add_feedback, labels))

    def close(self) -> None:
        self._thread.shutdown()
        self._writer.close()

    async def _commit(self) -> bool:
        async with self._turn:
            entries, self._waiting, self._next_commit = self._waiting, [], None
            try:
                await asyncio.wrap_future(
                    self._thread.submit(self._writer.add_predictions, entries)
                )
            except LogError as error:
                if not self._is_failing:
                    logger.warning("%s Predictions go on, with no ids.", error)
                self._is_failing = True
            else:
                self._is_failing = False
            return not self._is_failing
