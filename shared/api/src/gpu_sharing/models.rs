//! The NVIDIA GPUs of EC2. The profiles are those of the GPU Operator's default MIG configuration and of mig-parted.

/// A size of MIG device.
#[derive(Clone, Copy, Debug)]
pub(super) struct Profile {
    pub name: &'static str,
    pub compute_slices: u32,
    pub memory_slices: u32,
}

#[derive(Debug)]
pub(super) struct Model {
    /// The value of `karpenter.k8s.aws/instance-gpu-name`.
    name: &'static str,
    /// EC2 gives some GPUs with different profiles one name, and then their MiB of memory tell them apart.
    memory: Option<&'static str>,
    /// The driver's name for it, as GPU feature discovery spells that. `None` if it is not known.
    pub product: Option<&'static str>,
    pub family: &'static str,
    pub compute_capability: (u32, u32),
    /// The smallest comes first, and the last takes the whole GPU. A GPU without MIG has none.
    pub profiles: &'static [Profile],
}

const fn profile(name: &'static str, compute_slices: u32, memory_slices: u32) -> Profile {
    Profile { name, compute_slices, memory_slices }
}

/// The data centre GPUs all have seven compute slices and eight memory slices, and differ only in the names.
const fn sevenths([one, one_double, two, three, four, seven]: [&'static str; 6]) -> [Profile; 6] {
    [
        profile(one, 1, 1),
        profile(one_double, 1, 2),
        profile(two, 2, 2),
        profile(three, 3, 4),
        profile(four, 4, 4),
        profile(seven, 7, 8),
    ]
}

const OF_40_GB: [Profile; 6] = sevenths(["1g.5gb", "1g.10gb", "2g.10gb", "3g.20gb", "4g.20gb", "7g.40gb"]);
const OF_80_GB: [Profile; 6] = sevenths(["1g.10gb", "1g.20gb", "2g.20gb", "3g.40gb", "4g.40gb", "7g.80gb"]);
const OF_H200: [Profile; 6] = sevenths(["1g.18gb", "1g.35gb", "2g.35gb", "3g.71gb", "4g.71gb", "7g.141gb"]);
const OF_B200: [Profile; 6] = sevenths(["1g.23gb", "1g.45gb", "2g.45gb", "3g.90gb", "4g.90gb", "7g.180gb"]);
const OF_B300: [Profile; 6] = sevenths(["1g.34gb", "1g.67gb", "2g.67gb", "3g.135gb", "4g.135gb", "7g.269gb"]);
const OF_RTX_6000: [Profile; 3] = [profile("1g.24gb", 1, 1), profile("2g.48gb", 2, 2), profile("4g.96gb", 4, 4)];
const OF_RTX_4500: [Profile; 2] = [profile("1g.16gb", 1, 1), profile("2g.32gb", 2, 2)];

const fn model(
    name: &'static str,
    product: &'static str,
    family: &'static str,
    compute_capability: (u32, u32),
    profiles: &'static [Profile],
) -> Model {
    Model { name, memory: None, product: Some(product), family, compute_capability, profiles }
}

pub(super) const MODELS: &[Model] = &[
    Model { memory: Some("32768"), ..model("v100", "Tesla-V100-SXM2-32GB", "volta", (7, 0), &[]) },
    model("t4", "Tesla-T4", "turing", (7, 5), &[]),
    model("t4g", "NVIDIA-T4G", "turing", (7, 5), &[]),
    model("a10g", "NVIDIA-A10G", "ampere", (8, 6), &[]),
    model("l4", "NVIDIA-L4", "ada-lovelace", (8, 9), &[]),
    model("l40s", "NVIDIA-L40S", "ada-lovelace", (8, 9), &[]),
    Model { memory: Some("40960"), ..model("a100", "NVIDIA-A100-SXM4-40GB", "ampere", (8, 0), &OF_40_GB) },
    Model { memory: Some("81920"), ..model("a100", "NVIDIA-A100-SXM4-80GB", "ampere", (8, 0), &OF_80_GB) },
    model("h100", "NVIDIA-H100-80GB-HBM3", "hopper", (9, 0), &OF_80_GB),
    model("h200", "NVIDIA-H200", "hopper", (9, 0), &OF_H200),
    Model { memory: Some("183359"), ..model("b200", "NVIDIA-B200", "blackwell", (10, 0), &OF_B200) },
    model("b300", "NVIDIA-B300-SXM6-AC", "blackwell", (10, 3), &OF_B300),
    model("rtx-pro-server-6000", "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition", "blackwell", (12, 0), &OF_RTX_6000),
    Model { product: None, ..model("rtx-pro-4500", "", "blackwell", (12, 0), &OF_RTX_4500) },
];

impl Model {
    pub fn find(name: &str, memory: Option<&str>) -> Option<&'static Self> {
        MODELS.iter().find(|model| model.name == name && (model.memory.is_none() || model.memory == memory))
    }

    pub fn profile(&self, name: &str) -> Option<Profile> {
        self.profiles.iter().find(|profile| profile.name == name).copied()
    }
}
