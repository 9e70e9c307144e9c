apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenon
  labels:
    app.kubernetes.io/name: tenon
rules:
  # What a plan is made from.
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, persistentvolumes, persistentvolumeclaims]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get, list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, volumeattachments]
    verbs: [get, list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: [list, watch]
  - apiGroups: [karpenter.sh]
    resources: [nodepools, nodeclaims, nodeoverlays]
    verbs: [get, list, watch]
  - apiGroups: [karpenter.k8s.aws]
    resources: [ec2nodeclasses]
    verbs: [get, list, watch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [capacitybuffers]
    verbs: [get, list, watch]
  # The shapes that buffers and requests name, and whether a surging pod is still wanted.
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, replicasets]
    verbs: [get]
  # The selectors of the scheduler's default spread constraints. They are read only if TENON_SCHEDULER_CONFIG has some.
  - apiGroups: [""]
    resources: [services, replicationcontrollers]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [statefulsets, replicasets]
    verbs: [list, watch]
  - nonResourceURLs: [/version]
    verbs: [get]
  # Karpenter's leader Lease may be in any namespace.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
  # To tell that Lease from a tenant's of the same name.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    verbs: [list]
  # Registering, filling, draining and removing nodes.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  - apiGroups: [""]
    resources: [pods/binding, pods/eviction, events]
    verbs: [create]
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [create, patch, delete]
  {{- if include "tenon.isOn" .Values.patchPods }}
  # For tenon.sh/surge, to set the deletion cost of pods on a node that is being phased out, and to keep the
  # descheduler off the pods of a held node.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  {{- end }}
  # Finalizers and conditions.
  - apiGroups: [karpenter.sh]
    resources: [nodepools, nodepools/status, nodeclaims/status, nodeoverlays/status]
    verbs: [patch]
  - apiGroups: [karpenter.k8s.aws]
    resources: [ec2nodeclasses, ec2nodeclasses/status]
    verbs: [patch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [capacitybuffers/status]
    verbs: [patch]
  {{- if include "tenon.isOn" .Values.provisioningRequests }}
  # Serving ProvisioningRequests.
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [list, watch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests/status]
    verbs: [patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tenon
  labels:
    app.kubernetes.io/name: tenon
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tenon
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: {{ .Values.group | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tenon
  namespace: kube-system
  labels:
    app.kubernetes.io/name: tenon
rules:
  # New kubelets are given this Service's address.
  - apiGroups: [""]
    resources: [services]
    resourceNames: [kube-dns]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tenon
  namespace: kube-system
  labels:
    app.kubernetes.io/name: tenon
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tenon
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: {{ .Values.group | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenon-interruption
  labels:
    app.kubernetes.io/name: tenon
rules:
  # Tainting one node and evicting its pods.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # To leave the node alone while Karpenter runs.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [karpenter-leader-election]
    verbs: [list]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tenon-interruption
  labels:
    app.kubernetes.io/name: tenon
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tenon-interruption
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: {{ include "tenon.interruptionGroup" . }}
