//! Finds devices of one node for a pod's claims. Like kube-scheduler, it takes the first combination that works, with
//! the alternatives and the devices in their written order.

use tenon_api::k8s::{AllocatedDevice, Amounts, DeviceAttribute, DeviceClaim, DeviceConstraint};

use crate::candidates::{Alternative, Candidate, Refusal};
use crate::classes::Classes;
use crate::pool::DevicePool;
use crate::usage::{DeviceId, Usage};
use crate::validation::{MAX_ITEMS, refers_to};

/// How many devices one search may try.
const MAX_TRIES: u32 = 20_000;

/// One node's devices, and what has been taken of them.
#[derive(Clone, Debug)]
pub struct Allocator<'a> {
    classes: &'a Classes,
    pools: Vec<&'a DevicePool>,
    usage: Usage,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Allocation<'a> {
    pub picks: Vec<Pick<'a>>,
    /// How many entries of `firstAvailable` were passed over, in all requests together.
    pub passed_over: usize,
}

/// One device for one request.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pick<'a> {
    /// The index of the claim.
    pub claim: usize,
    pub request: String,
    pub pool: &'a DevicePool,
    device: usize,
    admin_access: bool,
    consumed: Option<Amounts>,
}

impl Pick<'_> {
    /// Returns how much of the device others can no longer have, in thousandths and rounded down.
    pub fn share(&self) -> i64 {
        let capacity = &self.pool.devices()[self.device].capacity;
        let part = |(name, amount): (&String, &tenon_api::Quantity)| {
            let whole = i128::from(capacity.get(name)?.value.milli());
            i64::try_from((i128::from(amount.milli()) * 1000).checked_div(whole)?).ok()
        };
        match &self.consumed {
            _ if self.admin_access => 0,
            Some(consumed) => consumed.iter().filter_map(part).max().unwrap_or(0),
            None => 1000,
        }
    }

    /// Returns it as a claim's status has it.
    pub fn to_result(&self) -> AllocatedDevice {
        AllocatedDevice {
            request: self.request.clone(),
            driver: self.pool.driver().to_owned(),
            pool: self.pool.name().to_owned(),
            device: self.pool.devices()[self.device].name.clone(),
            admin_access: self.admin_access,
            consumed_capacity: self.consumed.clone(),
        }
    }
}

impl<'a> Allocator<'a> {
    pub fn new(classes: &'a Classes, pools: Vec<&'a DevicePool>) -> Self {
        Self { classes, pools, usage: Usage::default() }
    }

    /// Counts a device that a claim already has. One that is not on this node is ignored.
    pub fn occupy(&mut self, result: &AllocatedDevice) {
        let pool = self.pools.iter().position(|pool| (pool.driver(), pool.name()) == (&result.driver, &result.pool));
        let Some(pool) = pool else { return };
        let devices = self.pools[pool].devices();
        if let Some(device) = devices.iter().position(|device| device.name == result.device)
            && !result.admin_access
        {
            let is_shared = devices[device].allow_multiple_allocations;
            let consumed = is_shared.then(|| result.consumed_capacity.clone().unwrap_or_default());
            self.usage.0.push(((pool, device), consumed));
        }
    }

    /// Returns whether any device suits the claim's first request, be it free or not.
    pub fn has_device_for(&self, claim: &DeviceClaim) -> bool {
        self.devices_for(claim) > 0
    }

    /// Returns how many do, for the alternative that has the most.
    pub fn devices_for(&self, claim: &DeviceClaim) -> usize {
        let Some(request) = claim.requests().first() else { return 0 };
        let all = request.alternatives().map(|it| Alternative::new(request, it, self.classes, &self.pools));
        all.map(|it| it.candidates.iter().filter(|candidate| candidate.error.is_none()).count()).max().unwrap_or(0)
    }

    /// Takes devices for all of the claims, or for none. The claims must have passed [`validate`](crate::validate).
    ///
    /// # Errors
    /// Says why the node's free devices will not do.
    pub fn allocate(&mut self, claims: &[&DeviceClaim]) -> Result<Allocation<'a>, Refusal> {
        let mut requests = Vec::new();
        for (index, claim) in claims.iter().enumerate() {
            for request in claim.requests() {
                let all =
                    request.alternatives().map(|terms| Alternative::new(request, terms, self.classes, &self.pools));
                let alternatives: Vec<_> = all.collect();
                let shortages: Option<Vec<Refusal>> = alternatives.iter().map(Alternative::shortage).collect();
                if let Some(shortages) = shortages {
                    return Err(shortages.into_iter().max().unwrap_or(Refusal::NoCombination));
                }
                requests.push(Request { claim: index, constraints: &claim.constraints, alternatives });
            }
        }
        let (pools, usage) = (&self.pools[..], self.usage.clone());
        let mut search = Search { pools, requests: &requests, usage, chosen: Vec::new(), tries: 0, doubt: None };
        if !search.meet_from(0)? {
            let doubts = requests.iter().flat_map(|it| &it.alternatives).filter_map(|it| it.doubt.clone());
            return Err(doubts.chain(search.doubt).max().unwrap_or(Refusal::NoCombination));
        }
        let mut passed_over: Vec<_> = search.chosen.iter().map(|it| (it.request, it.alternative)).collect();
        passed_over.dedup();
        let pick = |chosen: &Chosen<'_>| {
            let (request, Candidate { id, consumes, .. }) = (&requests[chosen.request], chosen.candidate);
            let alternative = &request.alternatives[chosen.alternative];
            Pick {
                claim: request.claim,
                request: alternative.name(),
                pool: self.pools[id.0],
                device: id.1,
                admin_access: alternative.terms.admin_access,
                consumed: consumes.clone(),
            }
        };
        let picks = search.chosen.iter().map(pick).collect();
        self.usage = search.usage;
        Ok(Allocation { picks, passed_over: passed_over.iter().map(|(_, alternative)| alternative).sum() })
    }
}

struct Request<'r> {
    claim: usize,
    constraints: &'r [DeviceConstraint],
    alternatives: Vec<Alternative<'r>>,
}

#[derive(Clone, Copy)]
struct Chosen<'s> {
    request: usize,
    alternative: usize,
    candidate: &'s Candidate,
}

struct Search<'s> {
    pools: &'s [&'s DevicePool],
    requests: &'s [Request<'s>],
    usage: Usage,
    chosen: Vec<Chosen<'s>>,
    tries: u32,
    doubt: Option<Refusal>,
}

fn attribute_of(constraint: &DeviceConstraint) -> &str {
    constraint.match_attribute.as_ref().or(constraint.distinct_attribute.as_ref()).map_or("", String::as_str)
}

impl<'s> Search<'s> {
    /// Meets this request and all after it, or changes nothing.
    fn meet_from(&mut self, request: usize) -> Result<bool, Refusal> {
        let Some(Request { claim, alternatives, .. }) = self.requests.get(request) else { return Ok(true) };
        let taken = self.chosen.iter().filter(|it| self.requests[it.request].claim == *claim).count();
        for (index, alternative) in alternatives.iter().enumerate() {
            if taken + alternative.count <= MAX_ITEMS
                && self.choose(request, index, &alternative.candidates, alternative.count)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn choose(
        &mut self,
        request: usize,
        alternative: usize,
        among: &'s [Candidate],
        count: usize,
    ) -> Result<bool, Refusal> {
        if count == 0 {
            return self.meet_from(request + 1);
        }
        let own = &self.requests[request].alternatives[alternative];
        let mut failed: Vec<DeviceId> = Vec::new();
        for (position, candidate) in among.iter().enumerate().take((among.len() + 1).saturating_sub(count)) {
            let (id, chosen) = (candidate.id, Chosen { request, alternative, candidate });
            self.tries += 1;
            if self.tries > MAX_TRIES {
                return Err(Refusal::TooManyCombinations);
            }
            if !own.terms.admin_access && !self.usage.allows(self.pools[id.0], id, candidate.consumes.as_ref()) {
                continue;
            }
            if let Some(error) = &candidate.error {
                return Err(own.failure(error));
            }
            if !self.keeps_constraints(chosen) || failed.iter().any(|other| self.are_interchangeable(id, *other)) {
                continue;
            }
            let used = self.usage.0.len();
            if !own.terms.admin_access {
                self.usage.0.push((id, candidate.consumes.clone()));
            }
            self.chosen.push(chosen);
            if self.choose(request, alternative, &among[position + 1..], count - 1)? {
                return Ok(true);
            }
            self.chosen.pop();
            self.usage.0.truncate(used);
            failed.push(id);
        }
        Ok(false)
    }

    fn attribute(&self, (pool, device): DeviceId, constraint: &DeviceConstraint) -> Option<&'s DeviceAttribute> {
        self.pools[pool].attribute(device, attribute_of(constraint))
    }

    fn is_bound_by(&self, chosen: Chosen<'_>, constraint: &DeviceConstraint) -> bool {
        let Alternative { request, terms, .. } = &self.requests[chosen.request].alternatives[chosen.alternative];
        constraint.requests.is_empty() || constraint.requests.iter().any(|name| refers_to(name, request, terms))
    }

    fn keeps_constraints(&mut self, new: Chosen<'_>) -> bool {
        let Request { claim, constraints, .. } = self.requests[new.request];
        for constraint in constraints {
            if !self.is_bound_by(new, constraint) {
                continue;
            }
            let Some(value) = self.attribute(new.candidate.id, constraint) else { return false };
            let is_peer =
                |it: &&Chosen<'_>| self.requests[it.request].claim == claim && self.is_bound_by(**it, constraint);
            let peers = self.chosen.iter().filter(is_peer).filter_map(|it| self.attribute(it.candidate.id, constraint));
            let answers: Option<Vec<bool>> = peers.map(|other| are_equal(value, other)).collect();
            let Some(answers) = answers else {
                self.doubt = Some(Refusal::UnknownAttribute(attribute_of(constraint).into()));
                return false;
            };
            if answers.contains(&constraint.match_attribute.is_none()) {
                return false;
            }
        }
        true
    }

    /// Where one such device has led nowhere, so would the other. Without this, 32 alike would never be searched.
    fn are_interchangeable(&self, one: DeviceId, other: DeviceId) -> bool {
        let is_plain = |id: DeviceId| {
            let device = &self.pools[id.0].devices()[id.1];
            device.consumes_counters.is_empty() && !device.allow_multiple_allocations && self.usage.is_unused(id)
        };
        let treats_alike = |request: &Request<'_>| {
            let standing =
                |of: &Alternative<'_>, id| of.candidates.iter().find(|it| it.id == id).map(|it| it.error.is_some());
            request.alternatives.iter().all(|it| standing(it, one) == standing(it, other))
                && request.constraints.iter().all(|it| self.attribute(one, it) == self.attribute(other, it))
        };
        is_plain(one) && is_plain(other) && self.requests.iter().all(treats_alike)
    }
}

/// Returns `None` if that cannot be told.
fn are_equal(one: &DeviceAttribute, other: &DeviceAttribute) -> Option<bool> {
    use DeviceAttribute::{Other, Unknown};
    match (one, other) {
        (Unknown(Some(one)), Unknown(Some(other))) => Some(one == other),
        (Unknown(_) | Other(_), _) | (_, Unknown(_) | Other(_)) => None,
        _ => Some(one == other),
    }
}
