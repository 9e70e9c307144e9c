"""One AWS call as the front sees it: who asks for what, how its errors are spelt, and what is recorded."""

import re
import time
from dataclasses import dataclass, field
from typing import Any
from xml.sax.saxutils import escape

import orjson
from aiohttp import web

from lab.cloud.account import CALLERS, AwsError
from lab.cloud.ec2 import wire
from lab.common import Json

_CREDENTIAL = re.compile(r"Credential=([^/]+)/\d+/[^/]*/([^/]+)/")
_INVOKE = re.compile(r"/2015-03-31/functions/([^/]+)/invocations")
_CLUSTER = re.compile(r"/clusters/([^/]+)")
_MANAGED_RESOURCE = re.compile(r"/managedresources/(.+)")
_FORM_SERVICES = ("ec2", "iam", "sts")


@dataclass
class Call:
    service: str
    caller: str
    session: str | None  # tells a function's sandboxes apart
    action: str = ""
    parameters: Json = field(default_factory=dict)
    time: float = field(default_factory=time.time)
    result: Json | None = None  # of a launch

    @classmethod
    def of(cls, request: web.Request) -> "Call":
        credential = _CREDENTIAL.search(request.headers.get("Authorization", ""))
        key, service = credential.groups() if credential else ("anonymous", "")
        return cls(service, CALLERS.get(key, key), request.headers.get("X-Amz-Security-Token"))

    def read(self, request: web.Request, body: bytes) -> None:
        if target := request.headers.get("X-Amz-Target"):
            self.action = target.rpartition(".")[2]
            self.parameters = _json_object(body)
        elif self.service in _FORM_SERVICES:
            fields = dict(request.query) | wire.form(body)
            self.action = fields.pop("Action", "")
            self.parameters = wire.decode(self.action, fields) if self.service == "ec2" else fields
        elif function := _INVOKE.fullmatch(request.path):
            kind = request.headers.get("X-Amz-Invocation-Type", "RequestResponse")
            self.service, self.action = "lambda", "Invoke"
            self.parameters = {"FunctionName": function[1], "InvocationType": kind}
        elif request.method == "GET" and request.path.rstrip("/") == "/2015-03-31/functions":
            self.action, self.parameters = "ListFunctions", dict(request.query)
        elif self.service == "eks" and request.method == "GET" and (cluster := _CLUSTER.fullmatch(request.path)):
            self.action, self.parameters = "DescribeCluster", {"name": cluster[1]}
        elif self.service == "arc-zonal-shift" and (resource := _MANAGED_RESOURCE.fullmatch(request.path)):
            self.action, self.parameters = "GetManagedResource", {"resourceIdentifier": resource[1]}
        else:
            self.action = f"{request.method} {request.path}"

    def succeed(self, result: Json) -> web.Response:
        if self.service == "ec2":
            return web.Response(body=wire.answer(self.action, result), content_type="text/xml")
        return web.Response(body=orjson.dumps(result), content_type="application/x-amz-json-1.1")

    def fail(self, error: AwsError) -> web.Response:
        content_type = "text/xml"
        if self.service == "ec2":
            body = wire.error(error)
        elif self.service in _FORM_SERVICES:
            fields = f"<Code>{escape(error.code)}</Code><Message>{escape(error.message)}</Message>"
            body = f"<ErrorResponse><Error>{fields}</Error></ErrorResponse>".encode()
        else:
            body = orjson.dumps({"__type": error.code, "message": error.message})
            content_type = "application/x-amz-json-1.1"
        headers = {"X-Amzn-ErrorType": error.code}
        return web.Response(status=error.status, body=body, content_type=content_type, headers=headers)

    def entry(self, response: web.Response) -> Json:
        outcome = {"status": response.status, "error": response.headers.get("X-Amzn-ErrorType")}
        return vars(self) | outcome | {"parameters": _public(self.parameters, self.service)}


def _json_object(body: bytes) -> Json:
    try:
        if isinstance(parameters := orjson.loads(body or b"{}"), dict):
            return parameters
    except ValueError:
        pass
    raise AwsError("SerializationException", "The request is not a JSON object.")


def _public(value: Any, service: str) -> Any:
    """Without user data and parameter values, and of a DynamoDB item only its key."""
    if isinstance(value, list):
        return [_public(item, service) for item in value]
    if not isinstance(value, dict):
        return value
    hidden = {"ssm": "Value", "dynamodb": "ExpressionAttributeValues"}.get(service, "UserData")
    if "KeyConditionExpression" in value:
        return value
    return {
        name: {key: item.get(key) for key in ("pk", "sk")}
        if name == "Item" and isinstance(item, dict)
        else _public(item, service)
        for name, item in value.items()
        if name != hidden
    }
