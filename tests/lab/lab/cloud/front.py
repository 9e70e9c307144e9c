"""The one AWS endpoint: records each call, applies faults, and answers it or passes it to moto."""

from collections.abc import Callable, Coroutine, Mapping
from typing import Any

import orjson
from aiohttp import web
from yarl import URL

from lab.cloud import published
from lab.cloud.account import CLUSTER, AwsError
from lab.cloud.calls import Call
from lab.cloud.cloud import Cloud
from lab.cloud.partitions import Partitions
from lab.common import Journal, Json, spawn

Invoke = Callable[[bytes], Coroutine[Any, Any, web.Response]]
_PER_HOP = {
    "connection",
    "content-length",
    "content-encoding",
    "transfer-encoding",
    "expect",
    "date",
    "server",
}


class Front:
    def __init__(
        self,
        cloud: Cloud,
        cluster: published.ClusterAddress,
        functions: Mapping[str, Invoke],
        configurations: Callable[[], list[Json]],
        journal: Journal,
    ) -> None:
        self._cloud, self._cluster, self._functions, self._journal = cloud, cluster, functions, journal
        self._configurations, self._partitions = configurations, Partitions()

    async def handle(self, request: web.Request) -> web.Response:
        call, body, faults = Call.of(request), await request.read(), self._cloud.faults
        fault = None
        try:
            call.read(request, body)
            fault = faults.take(call)
            if fault and fault.effect == "error":
                raise AwsError(fault.code, "The lab was told to fail this call.", fault.status)
            if fault and fault.effect == "stall":
                await faults.wait(fault)
            response = await self._answer(call, request, body)
        except AwsError as error:
            response = call.fail(error)
        self._journal.add(call.entry(response) | {"fault": fault and fault.effect})
        if fault and fault.effect == "hang":
            await faults.wait(fault)
        if fault and fault.effect == "lose" and request.transport:
            request.transport.abort()
        return response

    async def _answer(self, call: Call, request: web.Request, body: bytes) -> web.Response:
        name = call.parameters.get("FunctionName", "").rpartition("function:")[2]
        if call.action == "Invoke" and (invoke := self._functions.get(name)):
            if call.parameters["InvocationType"] != "Event":
                return await invoke(body)
            spawn(invoke(body))
            return web.Response(status=202)
        if (result := self._own_result(call)) is not None:
            return call.succeed(result)
        if call.action == "TransactWriteItems" and (refusal := self._partitions.throttle(call.parameters)) is not None:
            return refusal
        response = await self._pass_on(request, body)
        if call.action == "ListFunctions" and response.status == 200 and "Marker" not in call.parameters:
            listed = orjson.loads(response.text or "")  # moto has only the functions that were created through its API
            return call.succeed(listed | {"Functions": [*self._configurations(), *listed["Functions"]]})
        if call.service == "iam" and "InstanceProfile" in call.action and not call.action.startswith(("Get", "List")):
            await self._cloud.learn_profiles()
        if call.action in ("SendMessage", "SendMessageBatch", "PutEvents"):
            self._cloud.mail.set()
        return response

    def _own_result(self, call: Call) -> Json | None:
        ec2, parameters = self._cloud.ec2, call.parameters
        match call.service, call.action:
            case "ec2", action if action in ec2.actions:
                result = ec2.call(action, dict(parameters))
                call.result = result if action in ("CreateFleet", "RunInstances") else None
                return result
            case _, "GetProducts":
                return published.get_products(self._cloud.prices, parameters)
            case "eks", "DescribeCluster" if parameters["name"] == CLUSTER:
                return published.describe_cluster(self._cluster, self._cloud.cluster_amendments)
            case "arc-zonal-shift", "GetManagedResource":
                return published.get_managed_resource(parameters["resourceIdentifier"], self._cloud.shifted_zone)
            case "servicequotas", "GetServiceQuota":
                return self._cloud.quotas.get_service_quota(parameters)
            case "ssm", "GetParameter" if str(parameters.get("Name")).startswith("/aws/service/"):
                return {"Parameter": published.get_parameter(ec2.images, parameters["Name"])}
            case "ssm", "GetParameters" if str(parameters.get("Names")).startswith("['/aws/service/"):
                known = [name for name in parameters["Names"] if name in ec2.images.parameters]
                return {
                    "Parameters": [published.get_parameter(ec2.images, name) for name in known],
                    "InvalidParameters": [name for name in parameters["Names"] if name not in known],
                }
        return None

    async def _pass_on(self, request: web.Request, body: bytes) -> web.Response:
        moto = self._cloud.moto
        url = URL(moto.url + request.rel_url.raw_path_qs, encoded=True)
        headers = _end_to_end(request.headers)
        async with moto.http.request(request.method, url, headers=headers, data=body, allow_redirects=False) as answer:
            return web.Response(status=answer.status, headers=_end_to_end(answer.headers), body=await answer.read())


def _end_to_end(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name.lower() not in _PER_HOP}
