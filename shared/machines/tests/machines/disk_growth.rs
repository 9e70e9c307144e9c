use std::collections::BTreeMap;

use serde_json::json;
use tenon_api::{DiskSizes, EC2NodeClass, labels};
use tenon_machines::{Reported, class_hash, disk_sizes};

use crate::fixture::{CATALOG, Fixture};

fn with_ceiling(alias: &str, fields: &str, ceiling: &str) -> EC2NodeClass {
    let mut class = Fixture::new(alias, fields).class;
    class.metadata.annotations.insert(labels::MAX_DISK_SIZE.into(), ceiling.into());
    class
}

fn sizes(fields: &str, ceiling: &str) -> DiskSizes {
    disk_sizes(&with_ceiling("al2023", fields, ceiling), &CATALOG, &BTreeMap::new())
}

fn volume(ebs: &str) -> String {
    format!("blockDeviceMappings: [{{deviceName: /dev/xvda, ebs: {{{ebs}}}}}]")
}

fn allocatable_gib(sizes: &DiskSizes, gib: u32) -> i64 {
    sizes.grown.iter().find(|disk| disk.gib == gib).unwrap().allocatable.units() >> 30
}

#[test]
fn sizes_go_in_steps_from_the_classes_own_to_the_ceiling() {
    let steps = |ceiling| sizes("", ceiling).grown.iter().map(|disk| disk.gib).collect::<Vec<_>>();
    assert_eq!(steps("100Gi"), [24, 28, 32, 40, 48, 56, 64, 80, 96, 100]);
    assert_eq!(steps("30G"), [24, 27]);
    assert_eq!(steps("20Gi"), [0; 0]);
    let most = steps("64Ti");
    assert_eq!((most.len(), most.last()), (47, Some(&65_536)));
    assert!(most.windows(2).all(|pair| pair[0] < pair[1] && pair[1] * 4 <= pair[0] * 5));
}

#[test]
fn pods_get_what_the_file_system_and_the_kubelet_leave() {
    for (kubelet, gib) in [
        ("", 894),
        ("kubelet: {evictionHard: {nodefs.available: 25%}}", 745),
        ("kubelet: {evictionHard: {nodefs.available: 5Gi}}", 989),
        ("kubelet: {kubeReserved: {ephemeral-storage: 10Gi}, systemReserved: {ephemeral-storage: 20Gi}}", 865),
    ] {
        assert_eq!(allocatable_gib(&sizes(kubelet, "1000Gi"), 1000), gib, "{kubelet}");
    }
}

#[test]
fn only_the_added_gibibytes_add_to_the_price() {
    for (ebs, cents) in [("volumeType: gp3, iops: 9000", 800), ("volumeType: io2, iops: 1000", 1250)] {
        let largest = *sizes(&volume(&format!("volumeSize: 100Gi, {ebs}")), "200Gi").grown.last().unwrap();
        assert_eq!((largest.added_price * 730.0 * 100.0).round(), f64::from(cents), "{ebs}");
    }
}

#[test]
fn a_ceiling_that_cannot_hold_makes_the_class_invalid() {
    let typed = |name: &str| volume(&format!("volumeSize: 200Gi, volumeType: {name}"));
    let other = "blockDeviceMappings: [{deviceName: /dev/xvda, rootVolume: true, ebs: {volumeSize: 4Gi}}]";
    for (alias, fields, ceiling, words) in [
        ("al2023", "", "lots", "\"lots\" is not a size"),
        ("al2023", "", "", "is not a size"),
        ("al2023", "", "500", "with its unit"),
        ("al2023", "", "-1Ti", "is not a size"),
        ("al2023", "", "19Gi", "less than the 20Gi that /dev/xvda has"),
        ("al2023", "", "65Ti", "more than the 65536Gi that EBS allows for a gp3 volume"),
        ("al2023", "", "7Pi", "more than the 65536Gi"),
        ("al2023", &typed("gp2"), "16385Gi", "more than the 16384Gi"),
        ("al2023", &typed("standard"), "2Ti", "more than the 1024Gi"),
        ("al2023", &volume("volumeSize: 20Gi"), "17Ti", "without a volumeType"),
        ("al2023", &volume("snapshotID: snap-1"), "1Ti", "needs an ebs.volumeSize on /dev/xvda"),
        ("al2023", "amiFamily: Custom", "1Ti", "has no volume to grow"),
        ("bottlerocket", &typed("gp3"), "1Ti", "add /dev/xvdb"),
        ("bottlerocket", other, "1Ti", "Bottlerocket keeps ephemeral storage on /dev/xvdb"),
    ] {
        let faults: Vec<_> = with_ceiling(alias, fields, ceiling).validate().iter().map(ToString::to_string).collect();
        let is_clear = |fault: &String| fault.contains(labels::MAX_DISK_SIZE) && fault.contains(words);
        assert!(faults.len() == 1 && is_clear(&faults[0]), "{ceiling}: {faults:?}");
    }
}

#[test]
fn a_launch_grows_only_the_volume_that_holds_the_kubelet() {
    let two = |second: &str| {
        format!(
            "blockDeviceMappings: [{{deviceName: /dev/xvda, ebs: {{volumeSize: 30Gi}}}}, \
             {{deviceName: /dev/xvdc, ebs: {{volumeSize: 7Gi, volumeType: io2, iops: 500}}{second}}}]"
        )
    };
    for (alias, fields, expected) in [
        ("al2023", String::new(), &[512][..]),
        ("windows2022", String::new(), &[512]),
        ("bottlerocket", String::new(), &[4, 512]),
        ("al2023", two(""), &[512, 7]),
        ("al2023", two(", rootVolume: true"), &[30, 512]),
        ("al2023", format!("amiFamily: Custom, {}", two("")), &[30, 512]),
    ] {
        let mut fixture = Fixture::new(alias, &fields);
        let own = fixture.template("m5.large");
        fixture.labels.insert(labels::GROWN_DISK.into(), "512".into());
        let grown = fixture.template("m5.large");
        let volumes = || grown.block_devices.iter().map(|volume| volume.ebs.as_ref().unwrap());
        assert_eq!(volumes().map(|ebs| ebs.gibibytes().unwrap()).collect::<Vec<_>>(), expected, "{alias} {fields}");
        for (ebs, own) in volumes().zip(own.block_devices.iter().map(|volume| volume.ebs.as_ref().unwrap())) {
            assert_eq!((ebs.iops, ebs.volume_type, ebs.encrypted), (own.iops, own.volume_type, own.encrypted));
        }
        assert_ne!(grown.name, own.name);
    }
}

#[test]
fn under_raid0_only_types_without_an_instance_store_grow() {
    let raid = sizes("instanceStorePolicy: RAID0", "1Ti");
    assert!(raid.grows_on("m5.large") && !raid.grows_on("m5d.large"));
    assert!(sizes("", "1Ti").grows_on("m5d.large"));
}

#[test]
fn a_report_holds_for_its_own_size_unless_the_file_system_did_not_grow() {
    let after = |capacity: &str, allocatable: &str| {
        let report =
            json!({"capacity": {"ephemeral-storage": capacity}, "allocatable": {"ephemeral-storage": allocatable}});
        let reports = BTreeMap::from([(256, serde_json::from_value::<Reported>(report).unwrap())]);
        let sizes = disk_sizes(&with_ceiling("al2023", "", "1Ti"), &CATALOG, &reports);
        [32, 256, 512].map(|gib| allocatable_gib(&sizes, gib))
    };
    assert_eq!(after("250Gi", "220Gi"), [27, 220, 457]);
    assert_eq!(after("50Gi", "44Gi"), [27, 44, 44]);
}

#[test]
fn the_ceiling_is_no_part_of_the_hash() {
    let Fixture { class, cluster, .. } = Fixture::al2023("");
    assert_eq!(class_hash(&class, &cluster), class_hash(&with_ceiling("al2023", "", "1Ti"), &cluster));
}
