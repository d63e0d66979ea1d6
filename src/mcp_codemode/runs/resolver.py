"""Resolves a request in three steps: find the previous run, decide, and carry out the decision."""

from collections.abc import Mapping
from dataclasses import replace

from mcp_codemode.common.errors import Refusal, StoreError
from mcp_codemode.runs.callers import CallerState
from mcp_codemode.runs.decide import RefuseRequest, ResumeRun, ReturnReply, StartRun, WaitForRun, decide
from mcp_codemode.runs.lookup import PreviousRunFinder
from mcp_codemode.runs.plan import RunPlan, Takeover, new_lease_owner
from mcp_codemode.runs.previous import PreviousRun, PreviousState
from mcp_codemode.runs.reply import Reply
from mcp_codemode.runs.request import RunRequest
from mcp_codemode.runs.resume_script import ScriptEditor, size_refusal
from mcp_codemode.runs.run import Run
from mcp_codemode.runs.services import Services
from mcp_codemode.runs.state import RunState, stored_flags
from mcp_codemode.runs.undelivered import UndeliveredReplies

Resolution = RunPlan | WaitForRun | Reply
"""What is left for the supervisor to do: start a run, wait for one, or return a reply."""


class RequestResolver:
    """Makes the changes to the store that a decision needs: taking a lease, or marking a reply as delivered."""

    def __init__(self, services: Services, live_runs: Mapping[str, Run], undelivered: UndeliveredReplies) -> None:
        self._services = services
        self._undelivered = undelivered
        self._editor = ScriptEditor(services.sandbox)
        self._finder = PreviousRunFinder(services, live_runs, undelivered, self._editor)

    def adopt(self, services: Services) -> None:
        """Use the services of a reloaded config from now on."""
        self._services = services
        self._finder.configs = services.configs

    async def resolve(self, caller: CallerState, request: RunRequest) -> Resolution:
        """Raises `Refusal`. The plan for a resume holds the lease, so it must be started at once."""
        refusal = await self._check_code(caller, request)
        if refusal and request.resume:
            raise Refusal(refusal)
        if refusal:
            return RunPlan(new_lease_owner(self._services, caller, digest=""), code="", refusal=refusal)

        try:
            while True:
                previous = await self._finder.find_previous(caller, request)
                resolution = await self._act(caller, request, previous)
                if resolution is not None:
                    return resolution
                # Another request took the lease first, so the previous run is now a different one.
        except StoreError as error:  # Only a resume cannot do without the store.
            raise Refusal(
                f"Not run: the store failed, so run {request.resume} cannot be resumed safely now ({error}). "
                "Tell the user, and send this again once it works."
            ) from None

    async def _check_code(self, caller: CallerState, request: RunRequest) -> str | None:
        """Return why the code cannot run, whatever ran before."""
        too_large = size_refusal(request.code)
        if too_large:
            return too_large
        if not request.resume and await self._editor.is_edit(caller.name, request.code):
            return 'These are edit blocks, so they need resume="<run id>". Nothing ran.'
        return None

    async def _act(self, caller: CallerState, request: RunRequest, previous: PreviousRun | None) -> Resolution | None:
        """Decide, and carry out the decision. Return None if a resume lost the race for the lease."""
        action = decide(request, previous)
        match action:
            case StartRun():
                if previous and previous.state is not PreviousState.LIVE:
                    # A fresh run takes its place, so no later request should be advised to resume it.
                    await self._undelivered.mark_delivered(previous)
                owner = new_lease_owner(self._services, caller, request.digest, request.session, request.dry_run)
                return RunPlan(owner, request.code)
            case ResumeRun():
                return await self._resume(caller, request, action)
            case WaitForRun():
                return action
            case ReturnReply():
                assert previous
                await self._undelivered.mark_delivered(previous)
                return action.reply
            case RefuseRequest(only_once=True):
                assert previous
                await self._undelivered.mark_delivered(previous)
                return Reply(action.run_id, error=action.message)
            case RefuseRequest():
                raise Refusal(action.message, action.run_id)

    async def _resume(self, caller: CallerState, request: RunRequest, action: ResumeRun) -> Resolution | None:
        script = action.script
        if action.is_first_real_run:
            # The same code may have had a real run in another lineage. This one must not slip past it.
            real_request = replace(request, code=script.code, digest=script.digest, resume="")
            real_run = await self._finder.find_previous(caller, real_request)
            if real_run:
                return await self._act(caller, real_request, real_run)

        caller.limiter.check()
        owner = new_lease_owner(self._services, caller, script.digest, request.session, request.dry_run)
        flags = stored_flags(RunState(is_resume=True))
        owner.detached = flags.detached
        owner.watched = flags.watched
        # This is the atomic step. It fails if the lineage has changed since the search.
        taken = await self._services.history.lineages.take_over(action.lineage, owner, request.resume)
        if taken is None:
            return None
        self._undelivered.forget(action.lineage.id)
        return RunPlan(owner, script.code, request.resume, Takeover(*taken))
