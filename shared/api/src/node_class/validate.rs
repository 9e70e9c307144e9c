//! The rules of a class that its types do not enforce.

use std::collections::BTreeSet;

use super::findings::Findings;
use super::{
    Alias, AmiFamily, AmiSelectorTerm, ConnectionTracking, EC2NodeClass, EC2NodeClassSpec, Ebs, InterfaceType,
    NetworkInterface, UserData,
};
use crate::{Duration, Invalid, Labels, Quantity, labels};

const MAX_TERMS: usize = 30;
/// EC2 allows 50 tags on a resource, and Tenon adds eight of its own.
const MAX_TAGS: usize = 42;
const RESERVED_TAGS: [&str; 6] = [
    "eks:eks-cluster-name",
    labels::NODE_POOL,
    labels::NODE_CLAIM,
    labels::NODE_CLASS,
    labels::CLUSTER_TAG,
    labels::CLAIM_TAG,
];

impl EC2NodeClass {
    /// Returns every rule that the class breaks, and every field that would have no effect.
    pub fn validate(&self) -> Vec<Invalid> {
        let (spec, mut found) = (&self.spec, Findings::default());
        check_network_terms(spec, &mut found);
        check_image_terms(spec, &mut found);
        check_capacity_terms(spec, &mut found);
        check_identity(spec, &mut found);
        check_tags(&spec.tags, &mut found);
        check_disks(spec, &mut found);
        check_interfaces(spec, &mut found);
        let hop_limit = spec.metadata_options.http_put_response_hop_limit;
        found.within("metadataOptions.httpPutResponseHopLimit", Some(hop_limit), 1..=64);
        let bytes = spec.user_data.as_ref().map_or(0, |data| data.expose().len());
        if bytes > UserData::MAX_BYTES {
            found.add("userData", format!("has {bytes} bytes, and EC2 takes {}", UserData::MAX_BYTES));
        }
        if let Some(kubelet) = &spec.kubelet {
            kubelet.check(spec.family(), &mut found);
        }
        found.0.extend(self.min_image_age().err());
        found.0.extend(self.min_free_addresses().err());
        found.0.extend(self.max_disk_gib().err());
        found.0
    }

    /// Returns how many addresses launches must leave free in each subnet, if the class says.
    pub fn min_free_addresses(&self) -> Result<Option<u32>, Invalid> {
        let Some(text) = self.metadata.annotation(labels::MIN_FREE_ADDRESSES) else { return Ok(None) };
        let field = format!("metadata.annotations[{}]", labels::MIN_FREE_ADDRESSES);
        let fault = |_| Invalid::new(field, format!("{text:?} is not a number of addresses, like \"64\""));
        text.trim().parse().map(Some).map_err(fault)
    }

    /// Returns how old a newly published image must be before the class changes to it.
    pub fn min_image_age(&self) -> Result<Option<Duration>, Invalid> {
        let age = self.metadata.annotation(labels::MIN_IMAGE_AGE).map(|text| text.trim().parse::<Duration>());
        let field = || format!("metadata.annotations[{}]", labels::MIN_IMAGE_AGE);
        age.transpose().map_err(|fault| Invalid::new(field(), fault.to_string()))
    }
}

fn numbered<'a, T>(field: &'a str, items: &'a [T]) -> impl Iterator<Item = (String, &'a T)> {
    items.iter().enumerate().map(move |(index, item)| (format!("{field}[{index}]"), item))
}

fn check_network_terms(spec: &EC2NodeClassSpec, found: &mut Findings) {
    found.length("subnetSelectorTerms", spec.subnet_selector_terms.len(), 1..=MAX_TERMS);
    for (field, term) in numbered("subnetSelectorTerms", &spec.subnet_selector_terms) {
        found.exactly_one(&field, &[!term.tags.is_empty(), term.id.is_some()], "tags and id");
        found.selector_tags(&field, &term.tags);
        found.id(&field, term.id.as_deref(), "subnet-");
    }
    found.length("securityGroupSelectorTerms", spec.security_group_selector_terms.len(), 1..=MAX_TERMS);
    for (field, term) in numbered("securityGroupSelectorTerms", &spec.security_group_selector_terms) {
        let set = [!term.tags.is_empty(), term.id.is_some(), term.name.is_some()];
        found.exactly_one(&field, &set, "tags, id and name");
        found.selector_tags(&field, &term.tags);
        found.id(&field, term.id.as_deref(), "sg-");
        found.not_empty(&field, "name", term.name.as_deref());
    }
}

fn check_image_terms(spec: &EC2NodeClassSpec, found: &mut Findings) {
    let terms = &spec.ami_selector_terms;
    found.length("amiSelectorTerms", terms.len(), 1..=MAX_TERMS);
    for (field, term) in numbered("amiSelectorTerms", terms) {
        check_image_term(&field, term, found);
    }
    let has_alias = terms.iter().any(|term| term.alias.is_some());
    found.require(!has_alias || terms.len() == 1, "amiSelectorTerms", "an alias must be the only term");
    found.require(has_alias || spec.ami_family.is_some(), "amiFamily", "is required when no alias selects the image");
    if let Some((family, alias)) = spec.ami_family.zip(spec.alias())
        && ![alias.family, AmiFamily::Custom].contains(&family)
    {
        found.add("amiFamily", format!("must be {} or Custom with this alias, not {family}", alias.family));
    }
}

fn check_image_term(field: &str, term: &AmiSelectorTerm, found: &mut Findings) {
    let searches = term.name.is_some() || !term.tags.is_empty();
    let set = [term.alias.is_some(), term.id.is_some(), term.ssm_parameter.is_some(), searches];
    found.exactly_one(field, &set, "alias, id, ssmParameter, and name or tags");
    found.require(searches || term.owner.is_none(), format!("{field}.owner"), "goes only with a name or tags");
    found.selector_tags(field, &term.tags);
    found.id(field, term.id.as_deref(), "ami-");
    found.not_empty(field, "name", term.name.as_deref());
    found.not_empty(field, "owner", term.owner.as_deref());
    found.not_empty(field, "ssmParameter", term.ssm_parameter.as_deref());
    if let Some(Err(message)) = term.alias.as_deref().map(Alias::parse) {
        found.add(format!("{field}.alias"), message);
    }
}

fn check_capacity_terms(spec: &EC2NodeClassSpec, found: &mut Findings) {
    let terms = &spec.capacity_reservation_selector_terms;
    found.length("capacityReservationSelectorTerms", terms.len(), 0..=MAX_TERMS);
    for (field, term) in numbered("capacityReservationSelectorTerms", terms) {
        let searches = !term.tags.is_empty() || term.instance_match_criteria.is_some();
        found.exactly_one(&field, &[term.id.is_some(), searches], "id, and tags or instanceMatchCriteria");
        found.selector_tags(&field, &term.tags);
        found.id(&field, term.id.as_deref(), "cr-");
        if let Some(owner) = &term.owner_id {
            let field = format!("{field}.ownerID");
            found.require(term.id.is_none(), &field, "does not go with an id");
            let account = owner.len() == 12 && owner.bytes().all(|byte| byte.is_ascii_digit());
            found.require(account, field, "must be an account id of twelve digits");
        }
    }
    if let Some(group) = &spec.placement_group_selector {
        let field = "placementGroupSelector";
        found.exactly_one(field, &[group.name.is_some(), group.id.is_some()], "name and id");
        found.id(field, group.id.as_deref(), "pg-");
        found.not_empty(field, "name", group.name.as_deref());
    }
}

fn check_identity(spec: &EC2NodeClassSpec, found: &mut Findings) {
    found.exactly_one("role", &[spec.role.is_some(), spec.instance_profile.is_some()], "role and instanceProfile");
    found.require(spec.role_name() != Some(""), "role", "must be a role's name or ARN");
    found.require(spec.instance_profile.as_deref() != Some(""), "instanceProfile", "cannot be empty");
}

fn check_tags(tags: &Labels, found: &mut Findings) {
    found.length("tags", tags.len(), 0..=MAX_TAGS + usize::from(tags.contains_key("Name")));
    for (key, value) in tags {
        let field = format!("tags.{key}");
        let reserved = RESERVED_TAGS.contains(&key.as_str()) || key.starts_with("kubernetes.io/cluster");
        found.require(!reserved, &field, "is set by Tenon");
        found.require(!key.starts_with("aws:"), &field, "is reserved by AWS");
        found.require((1..=128).contains(&key.chars().count()), &field, "needs a key of 1 to 128 characters");
        found.require(value.chars().count() <= 256, &field, "has more than 256 characters");
    }
}

fn check_disks(spec: &EC2NodeClassSpec, found: &mut Findings) {
    let mappings = &spec.block_device_mappings;
    found.length("blockDeviceMappings", mappings.len(), 0..=50);
    let roots = mappings.iter().filter(|mapping| mapping.root_volume).count();
    found.require(roots <= 1, "blockDeviceMappings", "can have only one rootVolume");
    let mut names = BTreeSet::new();
    for (field, mapping) in numbered("blockDeviceMappings", mappings) {
        let name = mapping.device_name.as_deref().unwrap_or_default();
        found.require(!name.is_empty(), format!("{field}.deviceName"), "is required");
        found.require(name.is_empty() || names.insert(name), format!("{field}.deviceName"), "is mapped twice");
        if let Some(ebs) = &mapping.ebs {
            check_volume(&format!("{field}.ebs"), ebs, found);
        }
    }
    let raid_on_windows = spec.instance_store_policy.is_some() && spec.family().is_windows();
    found.require(!raid_on_windows, "instanceStorePolicy", "is not honoured for Windows");
}

fn check_volume(field: &str, ebs: &Ebs, found: &mut Findings) {
    found.require(ebs.volume_size.is_some() || ebs.snapshot_id.is_some(), field, "needs a volumeSize or a snapshotID");
    let sizes = Quantity::from_units(1_000_000_000)..=Quantity::from_units(64 << 40);
    if let Some(size) = ebs.volume_size.filter(|size| !sizes.contains(size)) {
        found.add(format!("{field}.volumeSize"), format!("must be from 1G to 64Ti, with its unit, not {size}"));
    }
    found.within(&format!("{field}.iops"), ebs.iops, 1..=i32::MAX);
    found.within(&format!("{field}.throughput"), ebs.throughput, 1..=i32::MAX);
    let rate = format!("{field}.volumeInitializationRate");
    found.within(&rate, ebs.volume_initialization_rate, 100..=300);
    found.require(ebs.volume_initialization_rate.is_none() || ebs.snapshot_id.is_some(), rate, "needs a snapshotID");
}

fn check_interfaces(spec: &EC2NodeClassSpec, found: &mut Findings) {
    let interfaces = &spec.network_interfaces;
    found.length("networkInterfaces", interfaces.len(), 0..=150);
    let has_primary = interfaces.is_empty() || interfaces.contains(&NetworkInterface::default());
    found.require(has_primary, "networkInterfaces", "needs one of type interface at card 0, device 0");
    let (mut positions, mut efa_cards) = (BTreeSet::new(), BTreeSet::new());
    for (field, interface) in numbered("networkInterfaces", interfaces) {
        let (card, device) = (interface.network_card_index, interface.device_index);
        found.within(&format!("{field}.networkCardIndex"), Some(card), 0..=i32::MAX);
        found.within(&format!("{field}.deviceIndex"), Some(device), 0..=i32::MAX);
        found.require(positions.insert((card, device)), &field, "repeats a card and device");
        let first_efa = interface.interface_type != InterfaceType::EfaOnly || efa_cards.insert(card);
        found.require(first_efa, &field, "is the second efa-only interface on its card");
    }
    let public_and_many = spec.associate_public_ip_address == Some(true) && interfaces.len() > 1;
    found.require(!public_and_many, "associatePublicIPAddress", "EC2 gives no public address to several interfaces");
    found.within("ipPrefixCount", spec.ip_prefix_count, 0..=i32::MAX);
    if let Some(tracking) = &spec.connection_tracking {
        found.require(*tracking != ConnectionTracking::default(), "connectionTracking", "needs at least one timeout");
        found.within("connectionTracking.tcpEstablishedTimeout", tracking.tcp_established_timeout, 60..=432_000);
        found.within("connectionTracking.udpStreamTimeout", tracking.udp_stream_timeout, 60..=180);
        found.within("connectionTracking.udpTimeout", tracking.udp_timeout, 30..=60);
    }
}
