"""Follows a lab's record of AWS calls, and reports those that IAM would have refused."""

from collections.abc import Iterable, Sequence

from e2e.iam.ledger import Ledger
from e2e.iam.policy import allows
from e2e.iam.rendered import policies
from lab.cloud import account
from lab.common import Json


def lab_deployments() -> list[dict[str, Json]]:
    """The policies of the two ways in which tests configure the functions: for EKS, and with a kubeconfig."""
    return [
        policies(event_bus="default", adopt_karpenter_nodes=True, zonal_shift=True),
        policies(
            event_bus="default",
            kubeconfig_parameter=account.KUBECONFIG_PARAMETER,
            prometheus_token_parameter=account.PROMETHEUS_TOKEN_PARAMETER,
        ),
    ]


class Auditor:
    def __init__(self, deployments: Sequence[dict[str, Json]]) -> None:
        self._deployments = deployments
        self._ledger = Ledger(roles=dict.fromkeys((account.NODE_ROLE, "talos-workers"), account.NODE_ROLE))

    def refusals(self, calls: Iterable[Json]) -> list[str]:
        """`calls` continue those given before, and include the user's, which are not judged."""
        refused: dict[str, None] = {}
        for call in calls:
            if (caller := call["caller"]) in account.FUNCTIONS:
                for request in self._ledger.requests(call):
                    if not any(allows(each[caller], request) for each in self._deployments):
                        refused[f"{caller} may not {request.action} on {request.resource} with {request.context}"] = (
                            None
                        )
            self._ledger.learn(call)
        return list(refused)
