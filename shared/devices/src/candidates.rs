//! The devices of a node that suit one request, whether or not they are free.

use std::fmt;
use std::sync::Arc;

use tenon_api::k8s::{Amounts, DeviceRequest, DeviceRequestTerms, DeviceTaint, Taint, TaintEffect};

use crate::classes::Classes;
use crate::pool::{DevicePool, repels};
use crate::selector::Verdict;
use crate::usage::{DeviceId, consumption, has_capacity};
use crate::validation::ALL;

/// Why a node's devices do not meet some claims. Of two refusals, the greater tells a person more.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Refusal {
    TooFew {
        matching: usize,
        wanted: usize,
        request: String,
        class: String,
    },
    /// There are enough devices for each request, but they are taken or break a constraint.
    NoCombination,
    TooManyCombinations,
    /// The answer turns on the value of an attribute that is not known.
    UnknownAttribute(Arc<str>),
    TakesNodeResources {
        driver: String,
    },
    SelectorFails {
        request: String,
        error: Arc<str>,
    },
}

/// It completes a sentence such as "the pod cannot have them:".
impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooFew { matching: 0, request, class, .. } => {
                write!(f, "no device of DeviceClass {class} is known to match the request {request}")
            }
            Self::TooFew { matching, wanted, request, class } => {
                write!(f, "the request {request} needs {wanted} of DeviceClass {class}, and at most {matching} match")
            }
            Self::NoCombination => f.write_str("no set of free devices meets all of the requests and constraints"),
            Self::TooManyCombinations => f.write_str("the requests allow more combinations than Tenon will try"),
            Self::UnknownAttribute(name) => {
                write!(f, "that turns on the attribute {name}, whose value Tenon cannot tell in advance")
            }
            Self::TakesNodeResources { driver } => {
                write!(f, "the devices of {driver} take CPU or memory from their node, which Tenon does not count")
            }
            Self::SelectorFails { request, error } => write!(f, "a selector of the request {request} fails: {error}"),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Candidate {
    pub id: DeviceId,
    /// What an allocation consumes of a device that is shared.
    pub consumes: Option<Amounts>,
    /// A selector fails on the device. kube-scheduler gives up on the pod if its search gets this far.
    pub error: Option<Arc<str>>,
}

/// One way to meet a request.
#[derive(Debug)]
pub(crate) struct Alternative<'a> {
    pub request: &'a DeviceRequest,
    pub terms: &'a DeviceRequestTerms,
    pub candidates: Vec<Candidate>,
    pub count: usize,
    /// Why a device was left out although it might suit.
    pub doubt: Option<Refusal>,
}

impl<'a> Alternative<'a> {
    pub fn new(
        request: &'a DeviceRequest,
        terms: &'a DeviceRequestTerms,
        classes: &Classes,
        pools: &[&DevicePool],
    ) -> Self {
        let mut alternative = Self { request, terms, candidates: Vec::new(), count: 0, doubt: None };
        let mut selected = 0;
        if let Some(of_class) = classes.selectors(&terms.device_class_name) {
            for (index, pool) in pools.iter().enumerate() {
                let selectors = of_class.iter().chain(&terms.selectors);
                let mut verdicts = Vec::new();
                for selector in selectors {
                    verdicts.push(pool.verdicts(&selector.cel.expression));
                    // As when the class is another driver's.
                    if verdicts.last().is_some_and(|all| all.iter().all(|it| *it == Verdict::Mismatch)) {
                        break;
                    }
                }
                for device in 0..pool.devices().len() {
                    let verdict = all_of(verdicts.iter().map(|verdicts| &verdicts[device]));
                    selected += usize::from(alternative.consider(pool, (index, device), verdict));
                }
            }
        }
        // `All` needs at least one device, and cannot be met if any that it selects is no candidate.
        let wanted = if terms.allocation_mode == ALL { selected } else { usize::try_from(terms.count).unwrap_or(0) };
        Self { count: wanted.max(1), ..alternative }
    }

    /// Returns whether the request selects the device, or may.
    fn consider(&mut self, pool: &DevicePool, id: DeviceId, verdict: &Verdict) -> bool {
        let (device, requested) = (&pool.devices()[id.1], &self.terms.capacity.requests);
        match verdict {
            Verdict::Mismatch => return false,
            Verdict::Error(error) => self.candidates.push(Candidate { id, consumes: None, error: Some(error.clone()) }),
            _ if !has_capacity(device, requested) => return false,
            Verdict::Unknown(attribute) => self.doubt = Some(Refusal::UnknownAttribute(attribute.clone())),
            Verdict::Match if !device.node_allocatable_resources.is_empty() => {
                self.doubt = Some(Refusal::TakesNodeResources { driver: pool.driver().to_owned() });
            }
            Verdict::Match if !device.taints.iter().all(|taint| self.tolerates(taint)) => {}
            Verdict::Match if device.allow_multiple_allocations => {
                let consumes = consumption(device, requested);
                self.candidates.extend(consumes.map(|it| Candidate { id, consumes: Some(it), error: None }));
            }
            Verdict::Match => self.candidates.push(Candidate { id, consumes: None, error: None }),
        }
        true
    }

    fn tolerates(&self, taint: &DeviceTaint) -> bool {
        let effect = if taint.effect == "NoExecute" { TaintEffect::NoExecute } else { TaintEffect::NoSchedule };
        let as_on_a_node = Taint { value: taint.value.clone(), ..Taint::new(&taint.key, effect) };
        !repels(taint) || self.terms.tolerations.iter().any(|toleration| toleration.tolerates(&as_on_a_node))
    }

    /// As an allocation names it.
    pub fn name(&self) -> String {
        if self.request.exactly.is_some() {
            self.request.name.clone()
        } else {
            format!("{}/{}", self.request.name, self.terms.name)
        }
    }

    pub fn failure(&self, error: &Arc<str>) -> Refusal {
        Refusal::SelectorFails { request: self.name(), error: Arc::clone(error) }
    }

    /// Says why it cannot be met even if every device is free, if that is so.
    pub fn shortage(&self) -> Option<Refusal> {
        let matching = self.candidates.iter().filter(|candidate| candidate.error.is_none()).count();
        (matching < self.count).then(|| {
            let failure = self.candidates.iter().find_map(|it| it.error.as_ref()).map(|error| self.failure(error));
            failure.or_else(|| self.doubt.clone()).unwrap_or_else(|| Refusal::TooFew {
                matching,
                wanted: self.count,
                request: self.name(),
                class: self.terms.device_class_name.clone(),
            })
        })
    }
}

/// Selectors are asked in order until one says no or fails. An unknown answer is settled by a later no.
fn all_of<'v>(verdicts: impl Iterator<Item = &'v Verdict>) -> &'v Verdict {
    let mut so_far = &Verdict::Match;
    for verdict in verdicts {
        match (so_far, verdict) {
            (_, Verdict::Mismatch) | (Verdict::Match, Verdict::Error(_)) => return verdict,
            (Verdict::Match, Verdict::Unknown(_)) => so_far = verdict,
            _ => {}
        }
    }
    so_far
}
