//! Where AWS publishes its images, and which image an instance type takes.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use tenon_api::labels::GPU_COUNT;
use tenon_api::node_class::{Alias, AmiFamily, AmiRequirement, AmiStatus};
use tenon_api::{Labels, labels};

use crate::Arch;
use crate::type_labels::ACCELERATOR_COUNT;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Image {
    pub id: String,
    pub name: String,
    pub arch: Arch,
    /// An image that was not found by alias has no variant, and suits every type of its architecture.
    pub variant: Option<Variant>,
    pub deprecated: bool,
    /// The creation date is kept as EC2's text, which sorts by time.
    pub created: String,
}

/// Says which drivers an image carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Variant {
    Standard,
    Nvidia,
    Neuron,
}

impl Variant {
    fn needed_by(labels: &Labels) -> Self {
        match (labels.contains_key(GPU_COUNT), labels.contains_key(ACCELERATOR_COUNT)) {
            (true, _) => Self::Nvidia,
            (false, true) => Self::Neuron,
            (false, false) => Self::Standard,
        }
    }
}

impl Image {
    pub(crate) fn suits(&self, type_labels: &Labels) -> bool {
        type_labels.get(labels::ARCH).is_some_and(|arch| arch == self.arch.as_str())
            && self.variant.is_none_or(|variant| variant == Variant::needed_by(type_labels))
    }

    pub(crate) fn status(&self) -> AmiStatus {
        let rule = |key: &str, operator: &str| AmiRequirement {
            key: key.to_owned(),
            operator: operator.to_owned(),
            values: Vec::new(),
        };
        let mut requirements =
            vec![AmiRequirement { values: vec![self.arch.as_str().to_owned()], ..rule(labels::ARCH, "In") }];
        match self.variant {
            Some(Variant::Standard) => {
                requirements.extend([GPU_COUNT, ACCELERATOR_COUNT].map(|key| rule(key, "DoesNotExist")));
            }
            Some(Variant::Nvidia) => requirements.push(rule(GPU_COUNT, "Exists")),
            Some(Variant::Neuron) => requirements.push(rule(ACCELERATOR_COUNT, "Exists")),
            None => {}
        }
        AmiStatus { id: self.id.clone(), name: self.name.clone(), deprecated: self.deprecated, requirements }
    }
}

/// Keeps one image for each architecture and variant. It prefers one that is not deprecated, then the newest, then the
/// name that sorts last.
pub(crate) fn keep_best(images: &mut Vec<Image>) {
    images.sort_by_cached_key(|image| {
        let recency = Reverse((image.created.clone(), image.name.clone(), image.id.clone()));
        (image.arch, image.variant, image.deprecated, recency)
    });
    images.dedup_by_key(|image| (image.arch, image.variant));
}

/// An SSM parameter that holds an image id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AliasParameter {
    pub path: String,
    pub arch: Arch,
    pub variants: &'static [Variant],
}

impl AliasParameter {
    fn new(folder: &str, arch: Arch, variants: &'static [Variant]) -> Self {
        Self { path: format!("{folder}/image_id"), arch, variants }
    }
}

const EKS: &str = "/aws/service/eks/optimized-ami";

/// Returns the SSM parameters of an alias for a Kubernetes version such as `1.34`. The error says why AWS publishes
/// none.
pub fn alias_parameters(alias: Alias<'_>, kubernetes: &str) -> Result<Vec<AliasParameter>, String> {
    let minor = kubernetes.strip_prefix("1.").and_then(|minor| minor.parse::<u32>().ok());
    let minor = minor.ok_or_else(|| format!("an alias needs the cluster's version, and {kubernetes:?} is none"))?;
    match alias.family {
        AmiFamily::AL2 if minor > 32 => {
            Err(format!("AWS publishes no al2 image for Kubernetes {kubernetes}; use al2023 or bottlerocket"))
        }
        AmiFamily::Windows2025 if minor < 35 => {
            Err(format!("windows2025 needs Kubernetes 1.35 or later, and the cluster runs {kubernetes}"))
        }
        AmiFamily::AL2 => Ok(al2(kubernetes, alias.version)),
        AmiFamily::AL2023 => Ok(al2023(kubernetes, alias.version)),
        AmiFamily::Bottlerocket => Ok(bottlerocket(kubernetes, alias.version)),
        AmiFamily::Custom => Ok(Vec::new()),
        AmiFamily::Windows2019 | AmiFamily::Windows2022 | AmiFamily::Windows2025 => {
            let year = alias.family.as_str().trim_start_matches("Windows");
            let name = format!("Windows_Server-{year}-English-Core-EKS_Optimized-{kubernetes}");
            let folder = format!("/aws/service/ami-windows-latest/{name}");
            Ok(vec![AliasParameter::new(&folder, Arch::Amd64, &[Variant::Standard, Variant::Nvidia, Variant::Neuron])])
        }
    }
}

fn release(name: &str, kubernetes: &str, version: Option<&str>) -> String {
    version.map_or_else(|| "recommended".to_owned(), |version| format!("{name}-{kubernetes}-{version}"))
}

fn al2023(kubernetes: &str, version: Option<&str>) -> Vec<AliasParameter> {
    let parameter = |arch: Arch, flavour: &str, variants| {
        let cpu = arch.ec2_name();
        let release = release(&format!("amazon-eks-node-al2023-{cpu}-{flavour}"), kubernetes, version);
        AliasParameter::new(&format!("{EKS}/{kubernetes}/amazon-linux-2023/{cpu}/{flavour}/{release}"), arch, variants)
    };
    vec![
        parameter(Arch::Amd64, "standard", &[Variant::Standard]),
        parameter(Arch::Amd64, "nvidia", &[Variant::Nvidia]),
        parameter(Arch::Amd64, "neuron", &[Variant::Neuron]),
        parameter(Arch::Arm64, "standard", &[Variant::Standard]),
        parameter(Arch::Arm64, "nvidia", &[Variant::Nvidia]),
    ]
}

fn al2(kubernetes: &str, version: Option<&str>) -> Vec<AliasParameter> {
    let parameter = |arch, flavour: &str, variants| {
        let release = release(&format!("amazon-eks{flavour}-node"), kubernetes, version);
        AliasParameter::new(&format!("{EKS}/{kubernetes}/amazon-linux-2{flavour}/{release}"), arch, variants)
    };
    vec![
        parameter(Arch::Amd64, "", &[Variant::Standard]),
        parameter(Arch::Arm64, "-arm64", &[Variant::Standard]),
        parameter(Arch::Amd64, "-gpu", &[Variant::Nvidia, Variant::Neuron]),
    ]
}

fn bottlerocket(kubernetes: &str, version: Option<&str>) -> Vec<AliasParameter> {
    let release = version.map_or("latest", |version| version.trim_start_matches('v'));
    let parameter = |arch: Arch, flavour: &str, variants| {
        let folder = format!("/aws/service/bottlerocket/aws-k8s-{kubernetes}{flavour}/{}/{release}", arch.ec2_name());
        AliasParameter::new(&folder, arch, variants)
    };
    vec![
        parameter(Arch::Amd64, "", &[Variant::Standard, Variant::Neuron]),
        parameter(Arch::Arm64, "", &[Variant::Standard]),
        parameter(Arch::Amd64, "-nvidia", &[Variant::Nvidia]),
        parameter(Arch::Arm64, "-nvidia", &[Variant::Nvidia]),
    ]
}
