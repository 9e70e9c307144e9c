"""Launches instances through boto3, as any client of the lab would."""

import base64
import contextlib
import json
import uuid
from collections.abc import Iterator
from typing import Any

import pytest
from botocore.exceptions import ClientError

from lab.client import Lab
from lab.cloud.ec2.images import TALOS_AMI_ID
from lab.cloud.ec2.machines import TYPES
from lab.cloud.ec2.network import SECURITY_GROUP, SUBNETS
from lab.common import Json


@contextlib.contextmanager
def refused(code: str) -> Iterator[None]:
    with pytest.raises(ClientError) as refusal:
        yield
    assert refusal.value.response["Error"]["Code"] == code


def override(instance_type: str, zone: str = "us-east-1a", **more: Any) -> Json:
    return {"InstanceType": instance_type, "SubnetId": SUBNETS[zone], **more}


class Account:
    def __init__(self, lab: Lab) -> None:
        self._lab, self.ec2 = lab, lab.aws("ec2")

    def request(self, *overrides: Json, capacity_type: str = "on-demand", user_data: str = "", **data: Any) -> Json:
        """A CreateFleet request for one instance, from a new template with that data."""
        name = uuid.uuid4().hex
        defaults = {
            "ImageId": TALOS_AMI_ID,
            "UserData": base64.b64encode(user_data.encode()).decode(),
            "IamInstanceProfile": {"Name": "node"},
            "SecurityGroupIds": [SECURITY_GROUP],
        }
        self.ec2.create_launch_template(LaunchTemplateName=name, LaunchTemplateData=defaults | data)
        template = {"LaunchTemplateName": name, "Version": "$Latest"}
        return {
            "Type": "instant",
            "TargetCapacitySpecification": {"TotalTargetCapacity": 1, "DefaultTargetCapacityType": capacity_type},
            "LaunchTemplateConfigs": [
                {"LaunchTemplateSpecification": template, "Overrides": list(overrides) or [override("m5.large")]}
            ],
        }

    def launch(self, request: Json | None = None, **more: Any) -> str:
        return str(self.ec2.create_fleet(**(request or self.request()), **more)["Instances"][0]["InstanceIds"][0])

    def launch_eks(
        self,
        kubelet: Json | None = None,
        choice: Json | None = None,
        name: str = "lab",
        variant: str = "standard",
        **data: Any,
    ) -> str:
        """An AL2023 instance that is told to join the cluster of that name."""
        described, choice = self._lab.aws("eks").describe_cluster(name="lab")["cluster"], choice or override("m5.large")
        cluster = {
            "name": name,
            "apiServerEndpoint": described["endpoint"],
            "certificateAuthority": described["certificateAuthority"]["data"],
            "cidr": described["kubernetesNetworkConfig"]["serviceIpv4Cidr"],
        }
        spec = {"cluster": cluster, "kubelet": kubelet or {}}
        config = json.dumps({"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec})
        architecture = TYPES[choice["InstanceType"]]["ProcessorInfo"]["SupportedArchitectures"][-1]
        parameter = (
            f"/aws/service/eks/optimized-ami/1.34/amazon-linux-2023/{architecture}/{variant}/recommended/image_id"
        )
        image = self._lab.aws("ssm").get_parameter(Name=parameter)["Parameter"]["Value"]
        return self.launch(self.request(choice, user_data=config, ImageId=image, **data))

    def errors(self, request: Json) -> list[str]:
        return [error["ErrorCode"] for error in self.ec2.create_fleet(**request)["Errors"]]

    def described(self, **query: Any) -> list[str]:
        pages = self.ec2.get_paginator("describe_instances").paginate(**query)
        return list(pages.search("Reservations[].Instances[].InstanceId"))
