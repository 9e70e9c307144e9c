//! What can be on the agenda.

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    /// The claim, tombstone or NodeClaim of this name.
    Claim(String),
    Node(String),
    Chore(Chore),
}

impl Subject {
    pub fn claim(name: &str) -> Self {
        Self::Claim(name.to_owned())
    }

    pub fn node(name: &str) -> Self {
        Self::Node(name.to_owned())
    }
}

impl From<Chore> for Subject {
    fn from(chore: Chore) -> Self {
        Self::Chore(chore)
    }
}

/// Work that is not about one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Chore {
    /// Resolve the pools, classes, overlays and buffers.
    Configuration,
    Catalog,
    ClusterInfo,
    ZonalShift,
    /// Read the workloads and pod templates that buffers refer to.
    BufferSources,
    /// Read the pod templates that ProvisioningRequests refer to.
    RequestTemplates,
    /// Read the directive, and what the interruption function has recorded.
    Notices,
    Provision,
    /// Send stored launches to EC2.
    Launch,
    /// Plan voluntary moves.
    Disrupt,
    /// Carry on the moves that are under way.
    Moves,
    Relocation,
    /// Look up particular instances, and terminate the drained ones.
    Instances,
    /// List all of the cluster's instances.
    Inventory,
    /// Read EC2's status checks.
    Impairments,
    /// Look for launch templates and instance profiles to delete.
    Housekeeping,
    /// Forget what has lapsed.
    Prune,
    /// Store when pods last came and went.
    Activity,
    Status,
    Events,
}

impl Chore {
    pub const ALL: [Self; 20] = [
        Self::Configuration,
        Self::Catalog,
        Self::ClusterInfo,
        Self::ZonalShift,
        Self::BufferSources,
        Self::RequestTemplates,
        Self::Notices,
        Self::Provision,
        Self::Launch,
        Self::Disrupt,
        Self::Moves,
        Self::Relocation,
        Self::Instances,
        Self::Inventory,
        Self::Impairments,
        Self::Housekeeping,
        Self::Prune,
        Self::Activity,
        Self::Status,
        Self::Events,
    ];
}
