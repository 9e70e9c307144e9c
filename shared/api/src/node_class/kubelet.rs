//! Kubelet settings, and their rules.

use std::collections::BTreeMap;
use std::net::IpAddr;

use regex_lite::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::AmiFamily;
use super::findings::Findings;
use crate::{Labels, Quantity, Resources};

/// Kubelet settings. AL2023 also takes the other fields of a KubeletConfiguration.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct Kubelet {
    /// Defaults to the address of the kube-dns Service.
    #[serde(rename = "clusterDNS", skip_serializing_if = "Vec::is_empty")]
    pub cluster_dns: Vec<String>,
    /// Defaults to what the instance's network interfaces can address.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "plain")]
    #[schemars(range(min = 0))]
    pub max_pods: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub pods_per_core: Option<i32>,
    #[serde(skip_serializing_if = "Resources::is_empty", deserialize_with = "plain")]
    pub kube_reserved: Resources,
    #[serde(skip_serializing_if = "Resources::is_empty", deserialize_with = "plain")]
    pub system_reserved: Resources,
    /// A quantity or a percentage for each signal.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub eviction_hard: Labels,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub eviction_soft: Labels,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub eviction_soft_grace_period: Labels,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eviction_max_pod_grace_period: Option<i32>,
    #[serde(rename = "imageGCHighThresholdPercent", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100))]
    pub image_gc_high_threshold_percent: Option<i32>,
    #[serde(rename = "imageGCLowThresholdPercent", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100))]
    pub image_gc_low_threshold_percent: Option<i32>,
    #[serde(rename = "cpuCFSQuota", skip_serializing_if = "Option::is_none")]
    pub cpu_cfs_quota: Option<bool>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub other: BTreeMap<String, Value>,
}

/// For the fields in which Karpenter's gate `NodeClassCEL` allows an expression.
fn plain<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(field: D) -> Result<T, D::Error> {
    T::deserialize(field).map_err(|error| serde::de::Error::custom(format!("takes a plain value and no CEL: {error}")))
}

/// The level at which the kubelet starts to evict.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Threshold {
    Amount(Quantity),
    Percent(f64),
}

impl Threshold {
    pub fn parse(text: &str) -> Option<Self> {
        if text.contains(char::is_whitespace) {
            return None;
        }
        match text.strip_suffix('%') {
            Some(number) => number.parse().ok().filter(|percent| (0.0..=100.0).contains(percent)).map(Self::Percent),
            None => text.parse().ok().filter(|amount| *amount >= Quantity::ZERO).map(Self::Amount),
        }
    }
}

const RESERVABLE: [&str; 4] = ["cpu", "memory", "ephemeral-storage", "pid"];
const EVICTION_SIGNALS: [&str; 6] = [
    "memory.available",
    "pid.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
];
const RESERVED_CPUS: &str = "reservedSystemCPUs";
/// Lists the other fields of KubeletConfiguration v1beta1. The kubelet ignores a field that it does not know, so a typo
/// must be caught here.
const OTHER_FIELDS: &str = include_str!("kubelet-fields.txt");

impl Kubelet {
    /// Returns how many CPUs `reservedSystemCPUs` sets aside, if it is a well-formed list such as `0-1,4`.
    pub fn reserved_cpus(&self) -> Option<i64> {
        let count = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let span = last.trim().parse::<u16>().ok()?.checked_sub(first.trim().parse().ok()?)?;
            Some(i64::from(span) + 1)
        };
        self.other.get(RESERVED_CPUS)?.as_str()?.split(',').map(count).sum()
    }

    pub(super) fn check(&self, family: AmiFamily, found: &mut Findings) {
        found.within("kubelet.maxPods", self.max_pods, 0..=i32::MAX);
        found.within("kubelet.podsPerCore", self.pods_per_core, 0..=i32::MAX);
        for (index, address) in self.cluster_dns.iter().enumerate() {
            if address.parse::<IpAddr>().is_err() {
                found.add(format!("kubelet.clusterDNS[{index}]"), format!("{address:?} is not an IP address"));
            }
        }
        self.check_reservations(found);
        self.check_eviction(found);
        self.check_image_collection(found);
        self.check_other_fields(family, found);
        self.check_family(family, found);
    }

    fn check_reservations(&self, found: &mut Findings) {
        for (field, reserved) in [("kubeReserved", &self.kube_reserved), ("systemReserved", &self.system_reserved)] {
            for (name, amount) in reserved.iter() {
                let field = format!("kubelet.{field}.{name}");
                found.one_of(&field, name, &RESERVABLE);
                found.require(amount >= Quantity::ZERO, &field, "cannot be negative");
            }
        }
    }

    fn check_eviction(&self, found: &mut Findings) {
        for (field, thresholds) in [("evictionHard", &self.eviction_hard), ("evictionSoft", &self.eviction_soft)] {
            for (signal, level) in thresholds {
                let field = format!("kubelet.{field}.{signal}");
                found.one_of(&field, signal, &EVICTION_SIGNALS);
                if Threshold::parse(level).is_none() {
                    found.add(field, format!("{level:?} is neither a quantity nor a percentage"));
                }
            }
        }
        for signal in self.eviction_soft.keys() {
            let paired = self.eviction_soft_grace_period.contains_key(signal);
            found.require(paired, format!("kubelet.evictionSoft.{signal}"), "needs an evictionSoftGracePeriod");
        }
        for (signal, period) in &self.eviction_soft_grace_period {
            let field = format!("kubelet.evictionSoftGracePeriod.{signal}");
            found.require(self.eviction_soft.contains_key(signal), &field, "needs an evictionSoft threshold");
            if !Regex::new(r"^(0|(\d+(\.\d+)?(ns|us|ms|s|m|h))+)$").is_ok_and(|duration| duration.is_match(period)) {
                found.add(field, format!("{period:?} is not a duration such as 1m30s"));
            }
        }
    }

    fn check_image_collection(&self, found: &mut Findings) {
        let (high, low) = (self.image_gc_high_threshold_percent, self.image_gc_low_threshold_percent);
        found.within("kubelet.imageGCHighThresholdPercent", high, 0..=100);
        found.within("kubelet.imageGCLowThresholdPercent", low, 0..=100);
        found.require(
            high.zip(low).is_none_or(|(high, low)| high > low),
            "kubelet.imageGCHighThresholdPercent",
            "must be above imageGCLowThresholdPercent",
        );
    }

    fn check_other_fields(&self, family: AmiFamily, found: &mut Findings) {
        for name in self.other.keys() {
            let field = format!("kubelet.{name}");
            if name == "registerWithTaints" {
                found.add(field, "is not honoured; put taints in the NodePool");
            } else if !OTHER_FIELDS.split_whitespace().any(|known| known == name) {
                found.add(field, "unknown field");
            } else if family != AmiFamily::AL2023 {
                found.add(field, format!("is not honoured for {family}, only for AL2023; set it in userData"));
            } else if name == RESERVED_CPUS && self.reserved_cpus().is_none() {
                found.add(field, "must be a list of CPUs such as \"0-1,4\"");
            }
        }
    }

    fn check_family(&self, family: AmiFamily, found: &mut Findings) {
        if (family == AmiFamily::AL2 || family.is_windows()) && self.cluster_dns.len() > 1 {
            found.add("kubelet.clusterDNS", format!("only one address is honoured for {family}"));
        }
        if family != AmiFamily::Custom {
            return;
        }
        // Custom user data gets no kubelet settings. Fields such as `maxPods` still tell the planner what the node will
        // hold, but these would have no effect at all.
        let without_effect = [
            ("clusterDNS", !self.cluster_dns.is_empty()),
            ("evictionSoft", !self.eviction_soft.is_empty()),
            ("evictionMaxPodGracePeriod", self.eviction_max_pod_grace_period.is_some()),
            ("imageGCHighThresholdPercent", self.image_gc_high_threshold_percent.is_some()),
            ("imageGCLowThresholdPercent", self.image_gc_low_threshold_percent.is_some()),
            ("cpuCFSQuota", self.cpu_cfs_quota.is_some()),
        ];
        for (name, _) in without_effect.into_iter().filter(|(_, set)| *set) {
            found.add(format!("kubelet.{name}"), "is not honoured for Custom; set it in userData and remove it here");
        }
    }
}
