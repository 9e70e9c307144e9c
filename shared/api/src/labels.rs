//! Label, annotation, taint and tag keys.

use std::collections::BTreeMap;

pub type Labels = BTreeMap<String, String>;

pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ARCH: &str = "kubernetes.io/arch";
pub const OS: &str = "kubernetes.io/os";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const ZONE_ID: &str = "topology.k8s.aws/zone-id";
pub const REGION: &str = "topology.kubernetes.io/region";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub const WINDOWS_BUILD: &str = "node.kubernetes.io/windows-build";
pub const EXCLUDE_FROM_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

pub const NODE_POOL: &str = "karpenter.sh/nodepool";
pub const NODE_CLAIM: &str = "karpenter.sh/nodeclaim";
pub const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";
/// On the nodes of EKS's managed node groups: `ON_DEMAND` or `SPOT`.
pub const NODE_GROUP_CAPACITY_TYPE: &str = "eks.amazonaws.com/capacityType";
pub const REGISTERED: &str = "karpenter.sh/registered";
pub const INITIALIZED: &str = "karpenter.sh/initialized";
pub const DO_NOT_SYNC_TAINTS: &str = "karpenter.sh/do-not-sync-taints";
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
pub const TERMINATION_TIMESTAMP: &str = "karpenter.sh/nodeclaim-termination-timestamp";
pub const MIN_VALUES_RELAXED: &str = "karpenter.sh/nodeclaim-min-values-relaxed";
/// The DRA drivers, separated by commas, whose devices a node was launched for.
pub const REQUESTED_DRA_DRIVERS: &str = "karpenter.sh/requested-dra-drivers";
pub const TERMINATION_FINALIZER: &str = "karpenter.sh/termination";
pub const UNREGISTERED_TAINT: &str = "karpenter.sh/unregistered";
pub const DISRUPTED_TAINT: &str = "karpenter.sh/disrupted";

pub const NODE_CLASS: &str = "karpenter.k8s.aws/ec2nodeclass";
/// On an EC2NodeClass, the `consumableShares` with which NVIDIA's DRA driver runs.
pub const CONSUMABLE_SHARES: &str = "karpenter.k8s.aws/nvidia-consumable-capacity";
pub const TENANCY: &str = "karpenter.k8s.aws/instance-tenancy";
pub const GPU_NAME: &str = "karpenter.k8s.aws/instance-gpu-name";
pub const GPU_MANUFACTURER: &str = "karpenter.k8s.aws/instance-gpu-manufacturer";
pub const GPU_COUNT: &str = "karpenter.k8s.aws/instance-gpu-count";
pub const GPU_MEMORY: &str = "karpenter.k8s.aws/instance-gpu-memory";
/// Says whether the instance type supports Nitro Enclaves.
pub const NITRO_SANDBOX: &str = "karpenter.k8s.aws/nitro-sandbox";
pub const RESERVATION_ID: &str = "karpenter.k8s.aws/capacity-reservation-id";
pub const RESERVATION_TYPE: &str = "karpenter.k8s.aws/capacity-reservation-type";
pub const RESERVATION_INTERRUPTIBLE: &str = "karpenter.k8s.aws/capacity-reservation-interruptible";

/// Keeps the scheduler off a new node until the planned pods are bound to it.
pub const HOLD_TAINT: &str = "tenon.sh/hold";
/// Makes the scheduler prefer other nodes while replicas that must not land here are being moved.
pub const AVOID_TAINT: &str = "tenon.sh/avoid";
/// Makes the scheduler prefer other nodes, so that this one empties as its pods end.
pub const PHASE_OUT_TAINT: &str = "tenon.sh/phase-out";
/// Replaces the disrupted taint while load balancers must still reach a pod that waits for its successor.
pub const DRAINING_TAINT: &str = "tenon.sh/draining";
pub const CLUSTER_TAG: &str = "tenon.sh/cluster";
pub const CLAIM_TAG: &str = "tenon.sh/claim";
/// Records the pool's template hash at the time when the node was launched.
pub const POOL_HASH: &str = "tenon.sh/nodepool-hash";
/// Records the class's hash at the time when the node was launched.
pub const CLASS_HASH: &str = "tenon.sh/ec2nodeclass-hash";
/// On a canary of `tenon verify`: the time at which it ends, whatever has become of the command.
pub const VERIFY_UNTIL: &str = "tenon.sh/verify-until";
/// Keeps other pods off such a canary.
pub const VERIFY_TAINT: &str = "tenon.sh/verify";
pub const MIN_SAVING: &str = "tenon.sh/min-saving";
pub const MAX_PRICE: &str = "tenon.sh/max-price-per-hour";
pub const NODE_FEE: &str = "tenon.sh/node-fee-per-hour";
pub const ANTICIPATE: &str = "tenon.sh/anticipate";
pub const GPU_REPLICAS: &str = "tenon.sh/gpu-replicas";
pub const GPU_RENAME: &str = "tenon.sh/gpu-rename";
pub const MIG_LAYOUT: &str = "tenon.sh/mig-layout";
pub const MIG_STRATEGY: &str = "tenon.sh/mig-strategy";
pub const CANARY_WAIT: &str = "tenon.sh/canary-wait";
pub const ROLLOUT_BY_ZONE: &str = "tenon.sh/rollout-by-zone";
pub const REPLACE_ON_REBALANCE: &str = "tenon.sh/replace-on-rebalance";
/// Users set this on a class.
pub const MIN_IMAGE_AGE: &str = "tenon.sh/min-image-age";
/// Users set this on a class.
pub const MIN_FREE_ADDRESSES: &str = "tenon.sh/min-free-addresses";
/// Users set this on a class.
pub const MAX_DISK_SIZE: &str = "tenon.sh/max-disk-size";
/// Tenon labels a node whose volume for ephemeral storage it has grown with the size in GiB.
pub const GROWN_DISK: &str = "tenon.sh/grown-disk-gib";
pub const MAX_SPOT_SHARE: &str = "tenon.sh/max-spot-offering-share";
pub const MIN_ON_DEMAND: &str = "tenon.sh/min-on-demand";
/// Users set this on a pool or on a pod template.
pub const SPREAD: &str = "tenon.sh/spread";
pub const SLEEP: &str = "tenon.sh/sleep";
pub const EXPIRE_WITHIN_BUDGETS: &str = "tenon.sh/expire-within-budgets";
/// Users set this on a Deployment's pod template.
pub const SURGE: &str = "tenon.sh/surge";
/// Tenon sets this on a pod that has left its ReplicaSet and waits for its successor.
pub const SUCCESSION: &str = "tenon.sh/awaits-successor";
/// Tenon sets this on a pod that got no successor and was returned to its ReplicaSet. The value is the earliest time
/// for another attempt.
pub const SURGE_RETRY_AT: &str = "tenon.sh/surge-retry-at";
/// Tenon sets this on a pod together with [`OWN_DELETION_COST`], to tell that cost from a user's.
pub const SCALE_IN_FIRST: &str = "tenon.sh/scale-in-first";
/// It is just below the default, so that a pod which its owner has made cheaper still goes first.
pub const OWN_DELETION_COST: i32 = -1;
/// On a pod: the name of the ProvisioningRequest whose room it takes. The second is the older spelling.
pub const CONSUME_REQUEST: [&str; 2] = [
    "autoscaling.x-k8s.io/consume-provisioning-request",
    "cluster-autoscaler.kubernetes.io/consume-provisioning-request",
];
/// On a NodeClaim and its Node: the ProvisioningRequest that it was launched for, as `NAMESPACE/NAME`.
pub const LAUNCHED_FOR_REQUEST: &str = "tenon.sh/provisioning-request";
pub const POD_DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
pub const POD_TEMPLATE_HASH: &str = "pod-template-hash";

/// Returns the drivers that [`REQUESTED_DRA_DRIVERS`] lists.
pub fn dra_drivers(annotations: &Labels) -> impl Iterator<Item = &str> {
    let listed = annotations.get(REQUESTED_DRA_DRIVERS).into_iter().flat_map(|list| list.split(','));
    listed.map(str::trim).filter(|driver| !driver.is_empty())
}
