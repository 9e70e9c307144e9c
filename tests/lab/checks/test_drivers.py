from collections import Counter

import pytest

from checks.account import Account, override
from checks.devices import EFAS, GPU_BESIDE_EFA, GPUS, allocated, claiming_pod, driver, extended_pod, template
from lab.client import Lab, wait_for
from lab.cluster.drivers import DRANET, NVIDIA, PCIE_ROOT
from lab.cluster.resources import DEVICE_PLUGINS
from lab.common import Json


@pytest.fixture(autouse=True)
def nodes_join(lab: Lab) -> None:
    lab.control("knobs", nodes_join=True)


def published(lab: Lab, slices: int) -> dict[str, list[Json]]:
    wait_for(f"{slices} slices", lambda: len(lab.kubernetes.all("resourceslices")) == slices)
    return {each["spec"]["driver"]: each["spec"]["devices"] for each in lab.kubernetes.all("resourceslices")}


def test_the_scheduler_pairs_gpus_with_the_efas_that_were_attached(lab: Lab, account: Account) -> None:
    efas = [{"NetworkCardIndex": card, "DeviceIndex": min(card, 1), "InterfaceType": "efa"} for card in range(8)]
    account.launch_eks(choice=override("p5.48xlarge"), variant="nvidia", NetworkInterfaces=efas)
    lab.apply([driver(NVIDIA), driver(DRANET), GPUS, EFAS, template("pair", GPU_BESIDE_EFA), claiming_pod("a", "pair")])
    devices = published(lab, 2)
    assert len({gpu["attributes"]["uuid"]["string"] for gpu in devices[NVIDIA]}) == 8
    roots = Counter(each["attributes"][PCIE_ROOT]["string"] for each in devices[DRANET])
    assert sorted(roots.values()) == [1, 4, 4]
    ((gpu, efa),) = wait_for("an allocation", lambda: allocated(lab))
    assert gpu["productName"] == {"string": "NVIDIA H100 80GB HBM3"}
    assert efa["dra.net/rdma"] == {"bool": True}


def test_without_device_plugins_the_driver_serves_the_extended_resource(lab: Lab, account: Account) -> None:
    account.launch_eks({"flags": [f"--node-labels={DEVICE_PLUGINS}=none"]}, override("g6.8xlarge"), variant="nvidia")
    lab.apply([driver(NVIDIA), driver(DRANET), GPUS])
    assert [each["attributes"]["dra.net/rdma"] for each in published(lab, 2)[DRANET]] == [{"bool": False}]
    lab.apply([extended_pod("a", "nvidia.com/gpu")])
    wait_for("the pod beside the drivers", lambda: len(lab.kubernetes.running_pods()) == 3)
    assert "nvidia.com/gpu" not in lab.kubernetes.all("nodes")[0]["status"]["allocatable"]
    assert len(allocated(lab)) == 1


def test_another_driver_publishes_its_annotation_until_the_node_goes(lab: Lab, account: Account) -> None:
    instance = account.launch_eks()
    lab.apply([driver("example.com", [{"name": "old"}])])
    assert published(lab, 1) == {"example.com": [{"name": "old"}]}
    lab.apply([driver("example.com", [{"name": "new"}])])
    wait_for("the new device", lambda: published(lab, 1) == {"example.com": [{"name": "new"}]})
    account.ec2.terminate_instances(InstanceIds=[instance])
    wait_for("the slice to go", lambda: not lab.kubernetes.all("resourceslices"))
