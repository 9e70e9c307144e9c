"""The memory, CPU time and calls of the real `tick` on a cluster of thousands of nodes."""

import asyncio
import os
import signal
import time
from pathlib import Path

import aiohttp
from aiohttp import web

from lab import tools
from lab.bench import manifests
from lab.bench.arena import PATIENCE, Arena
from lab.bench.copies import APP, PODS_PER_NODE, Copies
from lab.bench.memory import peak_megabytes
from lab.bench.multiplier import Multiplier
from lab.client import Lab, wait_for
from lab.cloud import account
from lab.common import Json, LabError
from lab.functions.sandbox import Invocation, Sandbox

_LEASE_SECONDS = 30  # which the ended process holds for that long
_SETTLING_SECONDS = 20
_BUSY_SECONDS = 60
_CHANGES_PER_SECOND = 10


def _pool(spread: str) -> Json:
    pool = manifests.pool("bench", {"node.kubernetes.io/instance-type": ["m6i.xlarge"]}, "0s")
    pool["metadata"]["annotations"] = {"tenon.sh/spread": spread}
    return pool


def one_full_node() -> tuple[Json, Json]:
    """A pool, and a workload that fills one of its nodes, so that consolidation searches and finds nothing."""
    pod = manifests.pod(APP, {"cpu": "127m", "memory": "64Mi"})
    pod["spec"]["containers"][0]["env"] = [{"name": f"SETTING_{n}", "value": "x" * 40} for n in range(20)]
    return _pool(spread="off"), manifests.replica_set(pod, PODS_PER_NODE)


def _build_one_node(arena: Arena) -> None:
    lab, (pool, workload) = arena.lab, one_full_node()
    arena.offer(pool)
    lab.apply([workload])
    arena.await_running(PODS_PER_NODE)
    wait_for("the claim to settle", lambda: "Consolidatable" in str(lab.kubernetes.all("nodeclaims")))
    # Otherwise the first listing of instances would add the address to every copy, and each would be written.
    wait_for("the claim to have its address", lambda: "privateIp" in str(lab.table()), PATIENCE)
    lab.control("knobs", tick_interval=None)
    time.sleep(_SETTLING_SECONDS)
    lab.control("deploy", variables={})
    # The copies share a zone, but each service has its replicas on different nodes.
    lab.apply([_pool(spread="nodes")])
    time.sleep(_LEASE_SECONDS)


def _cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


async def _observe(multiplier: Multiplier, pid: int, quiet_seconds: int) -> Json:
    async def cpu_percent(seconds: int) -> float:
        before = _cpu_seconds(pid)
        await asyncio.sleep(seconds)
        return round((_cpu_seconds(pid) - before) / seconds * 100, 2)

    began = time.monotonic()
    await asyncio.wait_for(multiplier.first_pass.wait(), PATIENCE)
    result: Json = {"coldStart": {"seconds": round(time.monotonic() - began, 1), "cpuSeconds": _cpu_seconds(pid)}}
    await asyncio.sleep(_SETTLING_SECONDS)
    result["callsWhileStarting"] = dict(multiplier.calls)
    multiplier.calls.clear()
    result["quietCpuPercent"] = await cpu_percent(quiet_seconds)
    result["quietCallsPerHour"] = {name: round(n * 3600 / quiet_seconds) for name, n in multiplier.calls.items()}
    multiplier.changes_per_second = _CHANGES_PER_SECOND
    result["busyCpuPercent"] = await cpu_percent(_BUSY_SECONDS)
    return result | {"peakMegabytes": peak_megabytes([pid])}


async def _run_tick(lab: Lab, copies: Copies, quiet_seconds: int) -> Json:
    async with aiohttp.ClientSession() as http:
        sandbox = Sandbox("scale")
        multiplier, application = Multiplier(lab, copies, sandbox, http), web.Application(client_max_size=8 << 20)
        application.router.add_route("*", "/{path:.*}", multiplier.handle)
        runner = web.AppRunner(application, shutdown_timeout=0.1, handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        variables = account.variables(url, "tick") | {
            "TENON_CLUSTER": account.CLUSTER,
            "TENON_TABLE": account.TABLE,
            "AWS_LAMBDA_RUNTIME_API": url,
            "AWS_LAMBDA_FUNCTION_NAME": "tick",
            "AWS_LAMBDA_FUNCTION_VERSION": "$LATEST",
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "512",
        }
        with lab.home.log("scale").open("w") as log:
            tick = tools.binaries() / "tick"
            sandbox.process = await asyncio.create_subprocess_exec(tick, env=variables, stdout=log, stderr=log)
        invocation = asyncio.create_task(sandbox.run(Invocation("scale", b"{}", "tick", 900)))
        observation = asyncio.create_task(_observe(multiplier, sandbox.process.pid, quiet_seconds))
        try:
            await asyncio.wait((invocation, observation), return_when=asyncio.FIRST_COMPLETED)
            if not observation.done():
                raise LabError(f"tick ended early; see {lab.home.log('scale')}")
            return observation.result()
        finally:
            sandbox.signal(signal.SIGKILL)
            await sandbox.process.wait()
            await runner.cleanup()


def measure(arena: Arena, nodes: int, quiet_seconds: int) -> Json:
    _build_one_node(arena)
    copies = Copies(arena.lab, nodes)
    size = {"nodes": copies.nodes, "pods": copies.pods, "bytesPerPod": copies.pod_bytes}
    return size | asyncio.run(_run_tick(arena.lab, copies, quiet_seconds))
