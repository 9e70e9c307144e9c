# A small cluster, cut down to what `tenon cost` reads. Its pool is in ../pools/general.yaml.
apiVersion: v1
kind: Namespace
metadata: {name: shop, labels: {team: storefront}}
---
apiVersion: v1
kind: Namespace
metadata: {name: data, labels: {team: analytics}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: ledger, namespace: shop}
spec: {minAvailable: 1, selector: {matchLabels: {app: ledger}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: logs, namespace: kube-system}
spec:
  selector: {matchLabels: {app: logs}}
  template:
    metadata: {labels: {app: logs}}
    spec:
      containers: [{name: main, image: logs, resources: {requests: {cpu: 200m, memory: 256Mi}}}]
---
apiVersion: v1
kind: Node
metadata:
  name: node-a
  labels:
    karpenter.sh/nodepool: general
    karpenter.sh/capacity-type: on-demand
    kubernetes.io/arch: amd64
    node.kubernetes.io/instance-type: m6i.2xlarge
    topology.kubernetes.io/zone: us-east-1a
---
apiVersion: v1
kind: Pod
metadata:
  name: logs-a
  namespace: kube-system
  ownerReferences: [{kind: DaemonSet, name: logs, controller: true}]
spec:
  nodeName: node-a
  containers: [{name: main, resources: {requests: {cpu: 200m, memory: 256Mi}}}]
---
apiVersion: v1
kind: Node
metadata:
  name: node-b
  labels:
    karpenter.sh/nodepool: general
    karpenter.sh/capacity-type: on-demand
    kubernetes.io/arch: amd64
    node.kubernetes.io/instance-type: r6i.2xlarge
    topology.kubernetes.io/zone: us-east-1b
---
apiVersion: v1
kind: Pod
metadata:
  name: logs-b
  namespace: kube-system
  ownerReferences: [{kind: DaemonSet, name: logs, controller: true}]
spec:
  nodeName: node-b
  containers: [{name: main, resources: {requests: {cpu: 200m, memory: 256Mi}}}]
---
apiVersion: v1
kind: Node
metadata:
  name: node-c
  labels:
    karpenter.sh/nodepool: general
    karpenter.sh/capacity-type: on-demand
    kubernetes.io/arch: amd64
    node.kubernetes.io/instance-type: c6i.2xlarge
    topology.kubernetes.io/zone: us-east-1a
---
apiVersion: v1
kind: Pod
metadata:
  name: logs-c
  namespace: kube-system
  ownerReferences: [{kind: DaemonSet, name: logs, controller: true}]
spec:
  nodeName: node-c
  containers: [{name: main, resources: {requests: {cpu: 200m, memory: 256Mi}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: ledger-0
  namespace: shop
  labels: {app: ledger, team: payments}
  ownerReferences: [{kind: StatefulSet, name: ledger, controller: true}]
spec:
  nodeName: node-a
  containers: [{name: main, resources: {requests: {cpu: 1, memory: 4Gi}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: report-29979000-x7k2p
  namespace: data
  annotations: {karpenter.sh/do-not-disrupt: "true"}
  ownerReferences: [{kind: Job, name: report-29979000, controller: true}]
spec:
  nodeName: node-b
  containers: [{name: main, resources: {requests: {cpu: 2, memory: 12Gi}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: search-6d4b9-q8w4n
  namespace: shop
  labels: {pod-template-hash: 6d4b9}
  ownerReferences: [{kind: ReplicaSet, name: search-6d4b9, controller: true}]
spec:
  nodeName: node-c
  nodeSelector: {karpenter.sh/capacity-type: on-demand}
  containers: [{name: main, resources: {requests: {cpu: 7, memory: 12Gi}}}]
