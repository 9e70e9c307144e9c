"""The functions, served by `cargo lambda watch`.

Every invocation goes through watch. Between it and the binaries stands a relay that adds what watch lacks:
a true deadline, a new process when all are busy, and an error when a process dies.
"""

import asyncio
import itertools
import signal
import time
from pathlib import Path

import aiohttp
from aiohttp import web

from lab import ports
from lab.cloud import account
from lab.common import Journal, Json, log, spawn
from lab.functions.sandbox import Invocation, Outcome, Sandbox
from lab.processes import Processes
from lab.tools import CARGO_LAMBDA

TIMEOUTS = {"tick": 900, "interruption": 10, "catalog": 300}
_CONCURRENCY = 8
_RUNTIME = "2018-06-01/runtime"
_TENON = {
    "TENON_CLUSTER": account.CLUSTER,
    "TENON_TABLE": account.TABLE,
    "TENON_TICK_FUNCTION": "tick",
    "TENON_EVENT_BUS": "default",
}


def watch_address() -> tuple[str, int]:
    """Where a bare `cargo lambda invoke` calls, if that is free."""
    try:
        return "::1", ports.reserve("::1", 9000)
    except OSError:
        return "127.0.0.1", ports.reserve()


class Functions:
    def __init__(
        self,
        http: aiohttp.ClientSession,
        processes: Processes,
        binaries: Path,
        endpoint: str,
        journal: Journal,
    ) -> None:
        self._http, self._processes, self._binaries = http, processes, binaries
        self._endpoint, self._journal = endpoint, journal
        self._variables: dict[str, str] = {}
        self._sandboxes: dict[str, Sandbox] = {}
        self._idle: dict[str, list[Sandbox]] = {name: [] for name in TIMEOUTS}
        self._slots = {name: asyncio.Semaphore(_CONCURRENCY) for name in TIMEOUTS}
        self._numbers = itertools.count(1)
        self._deployment = 0
        self._url = ""

    async def start(self, host: str, port: int) -> None:
        self._url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        watch = [
            str(CARGO_LAMBDA),
            "lambda",
            "watch",
            "--only-lambda-apis",
            "--ignore-changes",
            "--disable-cors",
        ]
        await self._processes.serve("cargo-lambda", [*watch, "-A", host, "-P", str(port)])

        async def listening() -> None:
            (await asyncio.open_connection(host, port))[1].close()

        await self._processes.until("cargo-lambda", listening)
        for name in TIMEOUTS:
            spawn(self._relay(name))

    def deploy(self, variables: dict[str, str]) -> None:
        """Ends every process and drops what waits for one. New processes get these variables."""
        self._variables = variables
        self._deployment += 1
        for sandbox in self._sandboxes.values():
            sandbox.signal(signal.SIGKILL)
        self._sandboxes.clear()

    def configurations(self) -> list[Json]:
        """As Lambda lists them."""
        return [{"FunctionName": name, "Environment": {"Variables": _TENON | self._variables}} for name in TIMEOUTS]

    def busy(self, function: str) -> list[Sandbox]:
        own = (each for name, each in self._sandboxes.items() if name.startswith(f"{function}-"))
        return [each for each in own if each not in self._idle[function]]

    async def invoke(self, function: str, payload: bytes) -> web.Response:
        async with self._http.post(f"{self._url}/2015-03-31/functions/{function}/invocations", data=payload) as answer:
            headers = {} if answer.ok else {"X-Amz-Function-Error": "Unhandled"}
            return web.Response(body=await answer.read(), headers=headers, content_type="application/json")

    async def runtime_api(self, request: web.Request) -> web.Response:
        if not (sandbox := self._sandboxes.get(request.match_info["sandbox"])):
            raise web.HTTPGone
        verb = request.path.rpartition("/")[2]
        if verb == "next":
            return await sandbox.next_invocation()
        sandbox.report(Outcome(verb, await request.read()))
        return web.json_response({"status": "OK"}, status=202)

    async def _relay(self, function: str) -> None:
        arn = f"arn:aws:lambda:{account.REGION}:{account.ACCOUNT}:function:{function}"
        while True:
            try:
                async with self._http.get(f"{self._url}/.rt/{function}/{_RUNTIME}/invocation/next") as next_:
                    if next_.status == 200:
                        id_ = next_.headers["Lambda-Runtime-Aws-Request-Id"]
                        spawn(self._execute(function, Invocation(id_, await next_.read(), arn, TIMEOUTS[function])))
                        continue
            except aiohttp.ClientError as error:
                log.warning("cargo lambda watch: %s", error)
            await asyncio.sleep(0.5)

    async def _execute(self, function: str, invocation: Invocation) -> None:
        deployment = self._deployment
        async with self._slots[function]:
            try:
                current = deployment == self._deployment
                outcome = await self._run(function, invocation) if current else Outcome.failure("Dropped", "Redeployed")
            except OSError as error:
                outcome = Outcome.failure("Runtime.InvalidEntrypoint", str(error))
        url = f"{self._url}/.rt/{function}/{_RUNTIME}/invocation/{invocation.id}/{outcome.kind}"
        (await self._http.post(url, data=outcome.payload)).release()

    async def _run(self, function: str, invocation: Invocation) -> Outcome:
        idle = self._idle[function]
        idle[:] = [sandbox for sandbox in idle if sandbox.alive]
        sandbox, started = idle.pop() if idle else await self._cold_start(function), time.time()
        outcome = await sandbox.run(invocation)
        if sandbox.alive:
            idle.append(sandbox)
        else:
            self._sandboxes.pop(sandbox.name, None)
        self._journal.add(
            {
                "function": function,
                "session": sandbox.name,
                "started": started,
                "ended": time.time(),
                outcome.kind: outcome.payload[:2000].decode(errors="replace"),
            }
        )
        return outcome

    async def _cold_start(self, function: str) -> Sandbox:
        sandbox, deployment = Sandbox(f"{function}-{next(self._numbers)}"), self._deployment
        lambda_variables = {
            "AWS_LAMBDA_RUNTIME_API": f"{self._endpoint}/_lab/sandboxes/{sandbox.name}",
            "AWS_LAMBDA_FUNCTION_NAME": function,
            "AWS_LAMBDA_FUNCTION_VERSION": "$LATEST",
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "512",
            "AWS_LAMBDA_LOG_GROUP_NAME": f"/aws/lambda/{function}",
            "AWS_LAMBDA_LOG_STREAM_NAME": sandbox.name,
            "AWS_SESSION_TOKEN": sandbox.name,
        }
        variables = _TENON | self._variables | lambda_variables | account.variables(self._endpoint, function)
        sandbox.process = await self._processes.run(function, [self._binaries / function], variables)
        self._sandboxes[sandbox.name] = sandbox
        if deployment != self._deployment:
            sandbox.signal(signal.SIGKILL)
        return sandbox
