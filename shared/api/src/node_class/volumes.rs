//! The EBS volumes that a class launches with, and how far the one for ephemeral storage may grow.

use super::{AmiFamily, BlockDeviceMapping, EC2NodeClass, EC2NodeClassSpec, Ebs, VolumeType};
use crate::disk::LARGEST_VOLUME_GIB;
use crate::{Invalid, Quantity, labels};

impl AmiFamily {
    /// Returns the name and size in GiB of each default disk. The last one holds the kubelet's directory.
    pub const fn default_disks(self) -> &'static [(&'static str, i64)] {
        match self {
            Self::AL2 | Self::AL2023 => &[("/dev/xvda", 20)],
            Self::Bottlerocket => &[("/dev/xvda", 4), ("/dev/xvdb", 20)],
            Self::Windows2019 | Self::Windows2022 | Self::Windows2025 => &[("/dev/sda1", 50)],
            Self::Custom => &[],
        }
    }
}

/// Returns EBS's limit in GiB, and what to call such a volume.
const fn largest_volume(volume_type: Option<VolumeType>) -> (u32, &'static str) {
    match volume_type {
        Some(VolumeType::Gp3) => (LARGEST_VOLUME_GIB, "a gp3 volume"),
        Some(VolumeType::Io2) => (LARGEST_VOLUME_GIB, "an io2 volume"),
        Some(VolumeType::Gp2) => (16_384, "a gp2 volume"),
        Some(VolumeType::Io1) => (16_384, "an io1 volume"),
        Some(VolumeType::St1) => (16_384, "an st1 volume"),
        Some(VolumeType::Sc1) => (16_384, "an sc1 volume"),
        Some(VolumeType::Standard) => (1024, "a standard volume"),
        None => (16_384, "a volume without a volumeType, which may be gp2"),
    }
}

impl EC2NodeClassSpec {
    /// The disks that a launch asks for: the class's own, or else its family's.
    pub fn volumes(&self) -> Vec<BlockDeviceMapping> {
        if !self.block_device_mappings.is_empty() {
            return self.block_device_mappings.clone();
        }
        let mapping = |(device, gibibytes): &(&str, i64)| BlockDeviceMapping {
            device_name: Some((*device).to_owned()),
            root_volume: false,
            ebs: Some(Ebs {
                volume_size: Some(Quantity::from_units(gibibytes << 30)),
                volume_type: Some(VolumeType::Gp3),
                encrypted: Some(true),
                ..Ebs::default()
            }),
        };
        self.family().default_disks().iter().map(mapping).collect()
    }

    /// Returns the one of [`Self::volumes`] that holds the kubelet's directory, unless that is left to the image.
    pub fn ephemeral_volume(&self) -> Option<BlockDeviceMapping> {
        let mut volumes = self.volumes();
        let by_family = || match self.family().default_disks().last() {
            Some((device, _)) => volumes.iter().position(|volume| volume.device_name.as_deref() == Some(device)),
            None => volumes.len().checked_sub(1),
        };
        let index = volumes.iter().position(|volume| volume.root_volume).or_else(by_family)?;
        Some(volumes.swap_remove(index))
    }
}

impl EC2NodeClass {
    /// Returns the most GiB to which the volume for ephemeral storage may grow, if the class lets it grow.
    pub fn max_disk_gib(&self) -> Result<Option<u32>, Invalid> {
        let field = || format!("metadata.annotations[{}]", labels::MAX_DISK_SIZE);
        let text = self.metadata.annotation(labels::MAX_DISK_SIZE);
        text.map(|text| ceiling(text, &self.spec).map_err(|fault| Invalid::new(field(), fault))).transpose()
    }
}

fn ceiling(text: &str, class: &EC2NodeClassSpec) -> Result<u32, String> {
    let size = text.parse::<Quantity>().ok().filter(|size| *size >= Quantity::from_mebibytes(1024));
    let size = size.ok_or_else(|| format!("{text:?} is not a size of at least 1Gi with its unit, like \"500Gi\""))?;
    let usual_device = class.family().default_disks().last().map(|(device, _)| *device);
    let volume = class.ephemeral_volume().ok_or_else(|| {
        let device = usual_device.unwrap_or("the image's disk");
        format!("has no volume to grow: add {device} to blockDeviceMappings, with a volumeSize")
    })?;
    let (device, ebs) = (volume.device_name.unwrap_or_default(), volume.ebs.unwrap_or_default());
    if let (AmiFamily::Bottlerocket, Some(data)) = (class.family(), usual_device)
        && device != data
    {
        return Err(format!("would grow the rootVolume {device}, but Bottlerocket keeps ephemeral storage on {data}"));
    }
    let own = ebs.gibibytes().ok_or_else(|| format!("needs an ebs.volumeSize on {device} to grow from"))?;
    // A ceiling is never passed, so it is rounded down.
    let (gib, (largest, kind)) = (size.milli() / 1000 / (1 << 30), largest_volume(ebs.volume_type));
    if gib < own.into() {
        return Err(format!("{} is less than the {own}Gi that {device} has already", text.trim()));
    }
    let within_limit = u32::try_from(gib).ok().filter(|gib| *gib <= largest);
    within_limit.ok_or_else(|| format!("{} is more than the {largest}Gi that EBS allows for {kind}", text.trim()))
}
