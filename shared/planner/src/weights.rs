//! Which part of a node's price is each pod's, for `tenon cost` and the metrics alike.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;
use tenon_api::Resources;
use tenon_api::gpu_sharing::is_gpu_resource;
use tenon_api::labels::GPU_COUNT;
use tenon_api::resources::{CPU, MEMORY};

use crate::SnapshotNode;

const GIB: f64 = (1_u64 << 30) as f64;
const HIGHEST_WEIGHT: f64 = 1e6;
const NEURON: &str = "aws.amazon.com/neuron";
/// A Neuron device can be asked for whole or by the core.
const NEURON_CORE: &str = "aws.amazon.com/neuroncore";

/// CPUs, GiB of memory and GPUs.
pub type Amounts = [f64; 3];

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Weights {
    pub cpu: f64,
    pub memory: f64,
    pub gpu: f64,
}

/// These are near the ratios of AWS's list prices, as docs/cost.md works out.
impl Default for Weights {
    fn default() -> Self {
        Self { cpu: 10.0, memory: 1.0, gpu: 200.0 }
    }
}

impl fmt::Display for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cpu={},memory={},gpu={}", self.cpu, self.memory, self.gpu)
    }
}

impl FromStr for Weights {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut weights, mut given) = (Self::default(), Vec::new());
        for pair in text.split(',') {
            let (name, value) = pair.split_once('=').ok_or_else(|| format!("must be like {}", Self::default()))?;
            let name = name.trim();
            let weight = match name {
                _ if given.contains(&name) => return Err(format!("{name} is given twice")),
                "cpu" => &mut weights.cpu,
                "memory" => &mut weights.memory,
                "gpu" => &mut weights.gpu,
                _ => return Err(format!("{name:?} is not cpu, memory or gpu")),
            };
            let number = value.trim().parse().ok().filter(|number| (0.0..=HIGHEST_WEIGHT).contains(number));
            *weight = number.ok_or_else(|| format!("{name} must be a number from 0 to a million"))?;
            given.push(name);
        }
        if weights.cpu + weights.memory > 0.0 { Ok(weights) } else { Err("cpu or memory must be above 0".to_owned()) }
    }
}

fn units(resources: &Resources, name: &str) -> f64 {
    resources.get(name).milli().max(0) as f64 / 1000.0
}

fn is_accelerator(name: &str) -> bool {
    is_gpu_resource(name) || ["amd.com/gpu", "habana.ai/gaudi", NEURON].contains(&name)
}

fn amounts(resources: &Resources) -> Amounts {
    let accelerators = resources.iter().filter(|(name, _)| is_accelerator(name));
    let gpus = accelerators.fold(0.0, |sum, (name, _)| sum + units(resources, name));
    [units(resources, CPU), units(resources, MEMORY) / GIB, gpus]
}

/// What a pod with these requests takes of the node.
pub fn requested(requests: &Resources, node: &SnapshotNode) -> Amounts {
    let [cpu, memory, gpus] = amounts(requests);
    let cores = units(&node.allocatable, NEURON_CORE);
    let devices_by_core = if cores > 0.0 { units(&node.allocatable, NEURON) / cores } else { 0.0 };
    [cpu, memory, gpus + units(requests, NEURON_CORE) * devices_by_core]
}

/// How one node's price is divided.
pub struct Division {
    /// The share of the price that one unit of each resource carries.
    rates: Amounts,
    pub idle: Amounts,
    pub idle_share: f64,
}

impl Division {
    /// `used` is what all the node's pods request. Where that is more than it has, they share the resource's part.
    pub fn new(node: &SnapshotNode, used: Amounts, weights: Weights) -> Self {
        let room = amounts(&node.allocatable);
        // A sliced GPU is offered many times over, and one whose plug-in is down not at all.
        let installed = node.labels.get(GPU_COUNT).and_then(|count| count.parse::<u16>().ok());
        let parts =
            [room[0] * weights.cpu, room[1] * weights.memory, installed.map_or(room[2], f64::from) * weights.gpu];
        let whole: f64 = parts.iter().sum();
        let rates: Amounts = std::array::from_fn(|index| {
            if whole > 0.0 && room[index] > 0.0 { parts[index] / whole / room[index].max(used[index]) } else { 0.0 }
        });
        let idle = std::array::from_fn(|index| (room[index] - used[index]).max(0.0));
        let mut division = Self { rates, idle, idle_share: 0.0 };
        division.idle_share = (1.0 - division.share_of(used)).max(0.0);
        division
    }

    pub fn share_of(&self, requested: Amounts) -> f64 {
        self.rates.iter().zip(requested).map(|(rate, amount)| rate * amount).sum()
    }
}

pub fn is_overcommitted(requests: &Resources, node: &SnapshotNode) -> bool {
    requested(requests, node).into_iter().zip(amounts(&node.allocatable)).any(|(used, room)| used > room)
}

pub fn is_nothing(requests: &Resources) -> bool {
    amounts(requests) == [0.0; 3] && requests.get(NEURON_CORE).is_zero()
}
