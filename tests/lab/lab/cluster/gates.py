"""Feature gates that the lab's Kubernetes leaves off, and that a newer release turns on by default.

These are the ones that bear on pods, binding, nodes or scheduling, and need no alpha or beta API group once they are on
by default.
"""

_ON_FROM = {
    "1.35": (
        "ClearingNominatedNodeNameAfterBinding",
        "ContainerRestartRules",
        "DeploymentReplicaSetTerminatingReplicas",
        "EnvFiles",
        "HostnameOverride",
        "ImageVolume",
        "MutableCSINodeAllocatableCount",
        "NominatedNodeNameForExpectation",
        "PodTopologyLabelsAdmission",
    ),
    "1.36": (
        "DRAConsumableCapacity",
        "DRADeviceBindingConditions",
        "DRADeviceTaints",
        "DRAExtendedResource",
        "DRAPartitionableDevices",
        "ResourceHealthStatus",
    ),
    "1.37": ("MaxUnavailableStatefulSet", "StorageCapacityScoring"),
}

# In 1.34, DRADeviceTaints makes the scheduler wait for a list of DeviceTaintRules.
ALPHA_APIS = "resource.k8s.io/v1alpha3=true"
FLAG = ",".join(f"{gate}=true" for gates in _ON_FROM.values() for gate in gates)
