"""The SQLite file where gateways post questions, and where the page and the command line answer them.

It also keeps the allowances: the tools that the user has allowed for good, by answering "always".

A question is open while it has no answer, has not expired, and its gateway keeps renewing it. An answer names the
digest of what the user was shown. The gateway deletes the question when it takes the answer, or gives up.
Nothing in the file lets a browser sign in to the console.
"""

import hashlib
import json
import sqlite3
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import anyio

from mcp_codemode.calls.approvals.question import Answer, Question, read_question
from mcp_codemode.common import files
from mcp_codemode.store.database import Database

VERSION = 1
RENEW_SECONDS = 1
QUIET_SECONDS = 8
"""A gateway that has not renewed its question for this long is taken for dead. So is a console, with its tab."""
OPENING_SECONDS = 30
"""How long a browser gets to show a tab, before another gateway tries."""

_SCHEMA = """
CREATE TABLE IF NOT EXISTS questions (
    id TEXT PRIMARY KEY, run TEXT, expires REAL, renewed REAL,
    shown INTEGER DEFAULT 0, answer TEXT, answered_digest TEXT);
CREATE TABLE IF NOT EXISTS texts (id TEXT PRIMARY KEY REFERENCES questions ON DELETE CASCADE, text BLOB);
CREATE TABLE IF NOT EXISTS allowed (
    config TEXT, caller TEXT, tool TEXT, since REAL, server TEXT, PRIMARY KEY (config, caller, tool));
CREATE TABLE IF NOT EXISTS tab (until REAL);
INSERT INTO tab SELECT 0 WHERE NOT EXISTS (SELECT * FROM tab);
"""
_IS_OPEN = f"answer IS NULL AND expires > ?1 AND renewed > ?1 - {QUIET_SECONDS}"


@dataclass(frozen=True)
class QuestionStatus:
    """What has become of a posted question."""

    is_shown: bool
    """Whether a tab has been open since it was posted."""
    answer: Answer | None
    answered_digest: str | None


@dataclass(frozen=True)
class Allowance:
    """A tool that the user has allowed for good, by answering "always"."""

    config: str
    caller: str
    tool: str
    since: float

    @property
    def key(self) -> str:
        """Identifies the allowance in an HTML form. A browser would rewrite some characters of the names."""
        return hashlib.sha256(json.dumps([self.config, self.caller, self.tool]).encode()).hexdigest()[:32]


def store_path() -> Path:
    return files.state_dir() / "questions.sqlite3"


class ApprovalStore:
    """A connection to the file. Every method may raise `StoreError`."""

    def __init__(self) -> None:
        self._database = Database(store_path(), _SCHEMA, VERSION, max_bytes=4e6)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.CancelScope(shield=True):
            await self._database.close()

    async def post(self, question: Question) -> None:
        def write(db: sqlite3.Connection) -> None:
            with db:
                db.execute("BEGIN IMMEDIATE")
                db.execute(
                    "INSERT INTO questions (id, run, expires, renewed) VALUES (?, ?, ?, ?)",
                    (question.id, question.run_id, question.expires, time.time()),
                )
                db.execute("INSERT INTO texts VALUES (?, ?)", (question.id, question.text))

        await self.sweep()
        await self._database.use(write)

    async def renew(self, question_id: str) -> None:
        await self._change("UPDATE questions SET renewed = ? WHERE id = ?", time.time(), question_id)

    async def status(self, question_id: str) -> QuestionStatus | None:
        rows = await self._database.rows(
            "SELECT shown, answer, answered_digest FROM questions WHERE id = ?", question_id
        )
        return QuestionStatus(*rows[0]) if rows else None

    async def withdraw(self, question_id: str) -> None:
        await self._erase("id = ?", question_id)

    async def sweep(self) -> None:
        """Delete the questions that dead gateways left. One that is only asleep keeps its own until they expire."""
        await self._erase("expires < ?", time.time() - QUIET_SECONDS)

    async def waiting_runs(self) -> dict[str, str]:
        """The run id of each open question, by the question's id."""
        return dict(await self._database.rows(f"SELECT id, run FROM questions WHERE {_IS_OPEN}", time.time()))

    async def open_questions(self) -> list[Question]:
        """The open questions, oldest first."""
        query = (
            f"SELECT CAST(text AS BLOB) FROM questions JOIN texts USING (id) WHERE {_IS_OPEN} ORDER BY questions.rowid"
        )
        questions = []
        for (text,) in await self._database.rows(query, time.time()):
            with suppress(ValueError, TypeError):  # A damaged one cannot be shown, so it expires unanswered.
                questions.append(read_question(text))
        return questions

    async def answer(self, question_id: str, digest: str, answer: Answer) -> bool:
        """Record an answer. Return False if the question is no longer open."""
        statement = f"UPDATE questions SET answer = ?2, answered_digest = ?3 WHERE id = ?4 AND {_IS_OPEN}"
        return await self._change(statement, time.time(), answer, digest, question_id)

    async def allow(self, config: str, caller: str, tool: str, server: str) -> None:
        """`server` is the identity of the tool's server. The allowance holds for no other of the same name."""
        statement = "INSERT OR REPLACE INTO allowed VALUES (?, ?, ?, ?, ?)"
        await self._change(statement, config, caller, tool, time.time(), server)

    async def is_allowed(self, config: str, caller: str, tool: str, server: str) -> bool:
        query = "SELECT 1 FROM allowed WHERE config = ? AND caller = ? AND tool = ? AND server = ?"
        return bool(await self._database.rows(query, config, caller, tool, server))

    async def allowances(self) -> list[Allowance]:
        rows = await self._database.rows("SELECT config, caller, tool, since FROM allowed ORDER BY tool, since")
        return [Allowance(*row) for row in rows]

    async def take_back(self, config: str, caller: str, tool: str) -> None:
        await self._change("DELETE FROM allowed WHERE config = ? AND caller = ? AND tool = ?", config, caller, tool)

    async def claim_tab(self) -> bool:
        """Return True to the one gateway that should open a tab, because none is open or opening."""
        return await self._change("UPDATE tab SET until = ?1 + ?2 WHERE until < ?1", time.time(), OPENING_SECONDS)

    async def release_tab(self) -> None:
        await self._change("UPDATE tab SET until = 0")

    async def note_open_tab(self) -> None:
        await self._change("UPDATE tab SET until = ?", time.time() + QUIET_SECONDS)
        await self._change("UPDATE questions SET shown = 1 WHERE NOT shown")

    async def _erase(self, condition: str, value: object) -> None:
        """Delete questions, and overwrite their arguments, since the user may have chosen to keep no records."""
        await self._database.rows("PRAGMA secure_delete = ON")
        await self._change(f"DELETE FROM questions WHERE {condition}", value)

    async def _change(self, statement: str, *values: object) -> bool:
        """Run a statement, and return whether it changed a row."""
        return await self._database.use(lambda db: db.execute(statement, values).rowcount > 0)
