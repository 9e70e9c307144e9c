//! Why no node could meet a claim as it is written, or why Tenon cannot tell.

use std::collections::BTreeSet;

use tenon_api::k8s::{DeviceClaim, DeviceConstraint, DeviceRequest, DeviceRequestTerms, DeviceSelector, UnknownFields};

use crate::classes::Classes;
use crate::selector::{MAX_COST, Selector};

/// Kubernetes' limit on the requests and constraints of a claim, on its devices, and on the selectors of a request.
pub(crate) const MAX_ITEMS: usize = 32;
const MAX_ALTERNATIVES: usize = 8;
pub(crate) const ALL: &str = "All";

/// # Errors
/// Names the request or constraint, and what is wrong with it.
pub fn validate(claim: &DeviceClaim, classes: &Classes) -> Result<(), String> {
    if claim.requests().len().max(claim.constraints.len()) > MAX_ITEMS {
        return Err(format!("it has more than {MAX_ITEMS} requests or constraints"));
    }
    for request in claim.requests() {
        validate_request(request, classes).map_err(|problem| format!("the request {:.63} {problem}", request.name))?;
    }
    let selectors = claim.requests().iter().flat_map(DeviceRequest::alternatives).flat_map(|terms| &terms.selectors);
    let distinct: BTreeSet<&String> = selectors.map(|selector| &selector.cel.expression).collect();
    let steps: u64 = distinct.into_iter().filter_map(|it| Selector::compile(it).ok()).map(|it| it.steps).sum();
    if steps > MAX_COST {
        return Err(format!("its selectors may take {steps} steps for one device, and Tenon allows {MAX_COST}"));
    }
    let mut constraints = claim.constraints.iter();
    constraints.try_for_each(|it| validate_constraint(it, claim)).map_err(|problem| format!("a constraint {problem}"))
}

fn refuse_unknown(fields: &UnknownFields) -> Result<(), String> {
    fields.keys().next().map_or(Ok(()), |name| Err(format!("has the field {name:.63}, which Tenon does not know")))
}

fn validate_request(request: &DeviceRequest, classes: &Classes) -> Result<(), String> {
    if request.exactly.is_some() != request.first_available.is_empty() {
        return Err("must have either exactly or firstAvailable".to_owned());
    }
    if request.first_available.len() > MAX_ALTERNATIVES {
        return Err(format!("has more than {MAX_ALTERNATIVES} entries in firstAvailable"));
    }
    refuse_unknown(&request.unknown)?;
    request.alternatives().try_for_each(|terms| validate_terms(terms, classes))
}

fn validate_terms(terms: &DeviceRequestTerms, classes: &Classes) -> Result<(), String> {
    refuse_unknown(&terms.unknown)?;
    if !["", "ExactCount", ALL].contains(&&*terms.allocation_mode) {
        return Err(format!("has the allocationMode {:.63}, which Tenon does not know", terms.allocation_mode));
    }
    if !(0..=MAX_ITEMS as i64).contains(&terms.count) {
        return Err(format!("has the count {}, which must be from 1 to {MAX_ITEMS}", terms.count));
    }
    let class = &terms.device_class_name;
    let of_class =
        classes.selectors(class).ok_or_else(|| format!("names the DeviceClass {class:.253}, which does not exist"))?;
    compile(of_class).map_err(|problem| format!("names the DeviceClass {class}, which {problem}"))?;
    compile(&terms.selectors)
}

fn compile(selectors: &[DeviceSelector]) -> Result<(), String> {
    if selectors.len() > MAX_ITEMS {
        return Err(format!("has more than {MAX_ITEMS} selectors"));
    }
    let failure = selectors.iter().find_map(|selector| Selector::compile(&selector.cel.expression).err());
    failure.map_or(Ok(()), |problem| Err(format!("has a selector that {problem}")))
}

fn validate_constraint(constraint: &DeviceConstraint, claim: &DeviceClaim) -> Result<(), String> {
    refuse_unknown(&constraint.unknown)?;
    let ((Some(attribute), None) | (None, Some(attribute))) =
        (&constraint.match_attribute, &constraint.distinct_attribute)
    else {
        return Err("must have either matchAttribute or distinctAttribute".to_owned());
    };
    if !attribute.contains('/') {
        return Err(format!("names the attribute {attribute:.63} without its domain"));
    }
    let exists = |name: &String| {
        claim.requests().iter().any(|request| request.alternatives().any(|terms| refers_to(name, request, terms)))
    };
    let missing = constraint.requests.iter().find(|name| !exists(name));
    missing.map_or(Ok(()), |name| Err(format!("names the request {name:.127}, which the claim does not have")))
}

/// A constraint names a whole request, or one of its alternatives as `REQUEST/ALTERNATIVE`.
pub(crate) fn refers_to(name: &str, request: &DeviceRequest, terms: &DeviceRequestTerms) -> bool {
    name == request.name || name.split_once('/') == Some((&request.name, &terms.name))
}
