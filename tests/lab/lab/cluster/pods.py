"""One kubelet's pods: admitted or refused, reported as running, and removed when they are deleted."""

import asyncio
import contextlib
from collections.abc import Sequence

import aiohttp

from lab.cloud.ec2.instances import Instance
from lab.cluster import drivers
from lab.cluster.admission import Usage, refusal, shortages
from lab.cluster.api import STRATEGIC_PATCH, Api, ApiError
from lab.common import Json, spawn, timestamp

SHUTDOWN_SECONDS = "lab.tenon.sh/shutdown-seconds"
RUN_SECONDS = "lab.tenon.sh/run-seconds"


class Pods:
    def __init__(self, api: Api, instance: Instance, node: Json, unsafe_sysctls: Sequence[str]) -> None:
        self._api, self._unsafe_sysctls, self._used = api, unsafe_sysctls, Usage()
        self._instance = instance
        self.node = node  # as last seen
        self._admitted: dict[str, Usage] = {}  # a pod that was refused or has ended holds nothing
        self._evictable: dict[str, Json] = {}  # running pods that are not critical, by their names alone
        self._leaving: set[str] = set()
        self.alive = True

    def observe(self, pod: Json) -> None:
        uid = pod["metadata"]["uid"]
        if pod["status"]["phase"] in ("Succeeded", "Failed"):
            self._release(uid, keep=True)
        if "deletionTimestamp" in pod["metadata"]:
            if uid not in self._leaving:
                self._leaving.add(uid)
                spawn(self._remove(pod))
        elif uid not in self._admitted:
            self._admitted[uid] = Usage()
            if self._admit(pod):
                spawn(self._reconsider(pod))

    def forget(self, uid: str) -> None:
        self._release(uid, keep=False)
        self._leaving.discard(uid)

    def forget_all_but(self, uids: set[str]) -> None:
        for uid in self._admitted.keys() - uids:
            self.forget(uid)

    def _release(self, uid: str, keep: bool) -> None:
        self._used.remove(self._admitted.pop(uid, Usage()))
        self._evictable.pop(uid, None)
        if keep:
            self._admitted[uid] = Usage()

    def _admit(self, pod: Json) -> str | None:
        """Starts the pod, or returns the reason not to."""
        if reason := refusal(pod, self.node, self._used, self._unsafe_sysctls):
            return reason
        uid, usage = pod["metadata"]["uid"], Usage.of(pod)
        if usage.critical_requests:
            self._make_room(usage)
        else:
            self._evictable[uid] = {"metadata": {key: pod["metadata"][key] for key in ("namespace", "name", "uid")}}
        self._admitted[uid] = usage
        self._used.add(usage)
        spawn(self._run(pod))
        return None

    def _make_room(self, wanted: Usage) -> None:
        """The oldest pods go first, where a real kubelet goes by their quality of service."""
        for uid, victim in list(self._evictable.items()):
            short = shortages(wanted.requests, self._used.requests, self.node)
            if any(self._admitted[uid].requests[name] for name in short):
                self._release(uid, keep=True)
                unready = [{"type": "Ready", "status": "False"}]
                spawn(self._report(victim, {"phase": "Failed", "reason": "Preempting", "conditions": unready}))

    async def _reconsider(self, pod: Json) -> None:
        """Only the present Node may refuse a pod: on a busy machine the lab's watch of Nodes falls behind."""
        with contextlib.suppress(ApiError, aiohttp.ClientError):
            self.node = await self._api.send("GET", f"/api/v1/nodes/{self.node['metadata']['name']}")
        if pod["metadata"]["uid"] in self._admitted and (reason := self._admit(pod)):
            await self._report(pod, {"phase": "Failed", "reason": reason, "message": f"Pod was rejected: {reason}"})

    async def _run(self, pod: Json) -> None:
        await self._report(pod, _status(pod, running=True) | {"startTime": timestamp()})
        if drivers.DRIVER in pod["metadata"].get("labels", {}):
            spawn(self._publish_devices(pod))
        if seconds := _seconds(pod, RUN_SECONDS):
            await asyncio.sleep(seconds)
            await self._report(pod, _status(pod, running=False))

    async def _publish_devices(self, pod: Json) -> None:
        await asyncio.sleep(_seconds(pod, drivers.PUBLISH_SECONDS, default=1))
        if self.alive and pod["metadata"]["uid"] in self._admitted:
            await drivers.publish(self._api, self._instance, pod)

    async def _remove(self, pod: Json) -> None:
        await asyncio.sleep(min(_seconds(pod, SHUTDOWN_SECONDS), pod["metadata"].get("deletionGracePeriodSeconds", 0)))
        if self.alive:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
            await self._api.insist("DELETE", _path(pod), options)

    async def _report(self, pod: Json, status: Json) -> None:
        if not self.alive:
            return
        patch = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
        try:
            await self._api.insist("PATCH", f"{_path(pod)}/status", patch, STRATEGIC_PATCH)
        except ApiError as error:
            if "metadata.uid" not in str(error):  # else another pod has taken the name
                raise


def _path(pod: Json) -> str:
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def _seconds(pod: Json, annotation: str, default: float = 0) -> float:
    try:
        return float(pod["metadata"].get("annotations", {}).get(annotation, default))
    except ValueError:
        return default


def _status(pod: Json, running: bool) -> Json:
    now = timestamp()
    ended = {"exitCode": 0, "reason": "Completed", "finishedAt": now}
    state = {"running": {"startedAt": now}} if running else {"terminated": ended}
    common = {"ready": running, "started": running, "restartCount": 0, "imageID": "", "state": state}
    return {
        "phase": "Running" if running else "Succeeded",
        "conditions": [
            {"type": kind, "status": str(running or kind == "Initialized"), "lastTransitionTime": now}
            for kind in ("Initialized", "ContainersReady", "Ready")
        ],
        "containerStatuses": [
            common | {"name": each["name"], "image": each["image"]} for each in pod["spec"]["containers"]
        ],
    }
