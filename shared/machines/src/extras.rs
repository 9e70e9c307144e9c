//! What AWS bills for a node beside its instance, at the list prices of us-east-1.

use tenon_api::node_class::{Ebs, VolumeType};
use tenon_api::{EC2NodeClassSpec, Extras};

use crate::{ResolvedClass, disks};

const HOURS_A_MONTH: f64 = 730.0;
const PUBLIC_ADDRESS_PER_HOUR: f64 = 0.005;
/// Seven metrics at $0.30 each.
const MONITORING_PER_MONTH: f64 = 2.10;
/// What a gp3 volume gets for its size alone.
const GP3_FREE_IOPS: i32 = 3000;
const GP3_FREE_THROUGHPUT: i32 = 125;
/// The first tier of io2's price for IOPS ends here, and the second at twice this.
const IO2_TIER: i32 = 32_000;

/// A volume that takes its size from a snapshot is counted as the default disk.
fn monthly_price(ebs: &Ebs) -> f64 {
    let gibibytes = ebs.volume_size.map_or(20.0, |size| (size.milli() as f64 / 1000.0 / f64::from(1 << 30)).ceil());
    monthly_price_at(gibibytes, ebs)
}

/// What one more GiB of the volume costs an hour. Its IOPS and throughput stay as they are.
pub(crate) fn price_per_gib(ebs: &Ebs) -> f64 {
    monthly_price_at(1.0, &Ebs { volume_type: ebs.volume_type, ..Ebs::default() }) / HOURS_A_MONTH
}

fn monthly_price_at(gibibytes: f64, ebs: &Ebs) -> f64 {
    let iops_above = |free: i32| f64::from(ebs.iops.unwrap_or(0).saturating_sub(free).max(0));
    match ebs.volume_type.unwrap_or(VolumeType::Gp3) {
        VolumeType::Gp3 => {
            let throughput = f64::from(ebs.throughput.unwrap_or(0).saturating_sub(GP3_FREE_THROUGHPUT).max(0));
            0.08 * gibibytes + 0.005 * iops_above(GP3_FREE_IOPS) + 0.04 * throughput
        }
        VolumeType::Gp2 => 0.10 * gibibytes,
        VolumeType::Io1 => 0.125 * gibibytes + 0.065 * iops_above(0),
        VolumeType::Io2 => {
            let discounts = (0.065 - 0.0455) * iops_above(IO2_TIER) + (0.0455 - 0.03185) * iops_above(2 * IO2_TIER);
            0.125 * gibibytes + 0.065 * iops_above(0) - discounts
        }
        VolumeType::St1 => 0.045 * gibibytes,
        VolumeType::Sc1 => 0.015 * gibibytes,
        VolumeType::Standard => 0.05 * gibibytes,
    }
}

pub(crate) fn of(class: &EC2NodeClassSpec, resolved: &ResolvedClass) -> Extras {
    let disks =
        disks::mappings(class).iter().filter_map(|it| it.ebs.as_ref()).fold(0.0, |sum, it| sum + monthly_price(it));
    let by_subnet = || resolved.subnets.iter().any(|subnet| subnet.maps_public_ip);
    let mut extras = Extras::default();
    extras.disks = disks / HOURS_A_MONTH;
    if class.associate_public_ip_address.unwrap_or_else(by_subnet) {
        extras.public_address = PUBLIC_ADDRESS_PER_HOUR;
    }
    if class.detailed_monitoring == Some(true) {
        extras.monitoring = MONITORING_PER_MONTH / HOURS_A_MONTH;
    }
    extras
}
