//! What pods ask of a node's devices.

use std::cmp::Reverse;
use std::hash::{BuildHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use tenon_api::k8s::{DeviceClaim, ObjectKey};

/// A claim's requests and constraints, in a form that is cheap to hash and to compare.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ClaimSpec {
    digest: u64,
    pub devices: DeviceClaim,
}

impl ClaimSpec {
    pub fn new(devices: DeviceClaim) -> Arc<Self> {
        Arc::new(Self { digest: FxBuildHasher.hash_one(&devices), devices })
    }
}

impl Hash for ClaimSpec {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ClaimSource {
    /// No other pod has the claim. Its name is left out, so that replicas remain interchangeable.
    Own,
    Shared(ObjectKey),
    /// The scheduler makes the claim for this extended resource, on a node that does not advertise it.
    Resource(String),
}

/// The claims of one pod that have yet to be allocated.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct DeviceDemand(pub SmallVec<[(ClaimSource, Arc<ClaimSpec>); 1]>);

impl DeviceDemand {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn shared_claims(&self) -> impl Iterator<Item = &ObjectKey> {
        self.0.iter().filter_map(|(source, _)| if let ClaimSource::Shared(key) = source { Some(key) } else { None })
    }

    pub fn resources(&self) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .filter_map(|(source, _)| if let ClaimSource::Resource(name) = source { Some(&**name) } else { None })
    }

    /// The most constrained come first, then the largest.
    fn turn(&self) -> (Reverse<(usize, i64)>, u64) {
        let claims = || self.0.iter().map(|(_, spec)| &spec.devices);
        let first_choices = || claims().flat_map(DeviceClaim::requests).filter_map(|it| it.alternatives().next());
        let rules = claims().map(|claim| claim.constraints.len()).chain(first_choices().map(|it| it.selectors.len()));
        let count = first_choices().map(|terms| terms.count.max(1)).fold(0, i64::saturating_add);
        (Reverse((rules.sum(), count)), FxBuildHasher.hash_one(self))
    }
}

/// The demands of several pods, each with a number of pods. They are kept in the order in which they are allocated,
/// which does not depend on the order in which they were added.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct DeviceLoad(SmallVec<[(Rc<DeviceDemand>, u32); 2]>);

impl DeviceLoad {
    pub fn add(&mut self, demand: &Rc<DeviceDemand>, pods: u32) {
        match self.0.iter_mut().find(|(known, _)| known == demand) {
            Some((_, count)) => *count += pods,
            None => {
                let at = self.0.partition_point(|(other, _)| other.turn() < demand.turn());
                self.0.insert(at, (Rc::clone(demand), pods));
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn demands(&self) -> impl Iterator<Item = (&DeviceDemand, u32)> {
        self.0.iter().map(|(demand, pods)| (&**demand, *pods))
    }
}

impl<'d> Extend<(&'d Rc<DeviceDemand>, u32)> for DeviceLoad {
    fn extend<I: IntoIterator<Item = (&'d Rc<DeviceDemand>, u32)>>(&mut self, all: I) {
        all.into_iter().for_each(|(demand, pods)| self.add(demand, pods));
    }
}

impl<'d> FromIterator<(&'d Rc<DeviceDemand>, u32)> for DeviceLoad {
    fn from_iter<I: IntoIterator<Item = (&'d Rc<DeviceDemand>, u32)>>(all: I) -> Self {
        let mut load = Self::default();
        load.extend(all);
        load
    }
}
