# The Kubernetes group that has all of Tenon's permissions.
group: tenon

# The group that has only what the interruption function needs.
interruptionGroup: tenon-interruption

# Leave the pools and classes below in place when Helm or Argo CD would delete them. Deleting a pool ends its nodes.
keep: true

# Let Tenon patch pods: for tenon.sh/surge, to set the deletion cost of pods on a node that is being phased out, and
# to keep the descheduler off the pods of a held node.
patchPods: true

# Let Tenon serve ProvisioningRequests. Turn this off if Cluster Autoscaler serves them.
provisioningRequests: true

# Give Tenon's requests the API server's priority level workload-high. Needs Kubernetes 1.29 or later.
flowSchema: true

# Beside EKS Auto Mode, Argo CD cannot render the chart until this confirms that it skips the chart's CRDs.
crdsSkipped: false

# EC2NodeClasses by name, each with a `spec` and optional `labels` and `annotations`.
nodeClasses: {}

# NodePools by name, in the same form.
nodePools: {}
