//! Selectors, the search for devices and the predictions, through the public interface.

#![cfg(test)]

mod allocation;
mod prediction;
mod selectors;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tenon_api::k8s::{DeviceClaim, DeviceClass};
use tenon_devices::{Allocator, Classes, DevicePool, validate};

fn parse<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn cel(expression: &str) -> Value {
    json!([{"cel": {"expression": expression}}])
}

/// `any` selects every device, and `gpu` and `efa` those of one driver.
fn classes() -> Classes {
    let all = [("any", "true"), ("gpu", "device.driver == 'gpu.nvidia.com'"), ("efa", "device.driver == 'dra.net'")];
    let class =
        |(name, rule)| parse::<DeviceClass>(json!({"metadata": {"name": name}, "spec": {"selectors": cel(rule)}}));
    all.into_iter().map(class).collect()
}

/// Devices of the driver `example.com`, named by their position.
fn pool(devices: impl IntoIterator<Item = Value>) -> DevicePool {
    let named = devices.into_iter().enumerate().map(|(index, mut device)| {
        device["name"] = json!(index.to_string());
        parse(device)
    });
    DevicePool::new("example.com", "node", named.collect())
}

/// A request of the class `any`, unless the terms name another.
fn request(name: &str, mut terms: Value) -> Value {
    terms.as_object_mut().unwrap().entry("deviceClassName").or_insert(json!("any"));
    json!({"name": name, "exactly": terms})
}

fn claim(terms: Value) -> Value {
    json!({"requests": [request("main", terms)]})
}

/// Allocates the claims in turn. Each gives the names of its devices, or why it has none.
fn allocate(pools: &[&DevicePool], claims: &[Value]) -> Vec<String> {
    let classes = classes();
    let mut allocator = Allocator::new(&classes, pools.to_vec());
    let outcome = |claim: &Value| {
        let claim: DeviceClaim = parse(claim.clone());
        let picks =
            validate(&claim, &classes).and_then(|()| allocator.allocate(&[&claim]).map_err(|it| it.to_string()));
        picks.map_or_else(|why| why, |it| it.picks.iter().map(|it| it.to_result().device).collect::<Vec<_>>().join(" "))
    };
    claims.iter().map(outcome).collect()
}

const TAKEN: &str = "no set of free devices meets all of the requests and constraints";
