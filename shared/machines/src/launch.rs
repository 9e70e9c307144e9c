//! Builds the launch templates and the fleet request for a planned node.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use tenon_api::k8s::Taint;
use tenon_api::node_class::AmiFamily;
use tenon_api::resources::PODS;
use tenon_api::{CapacityType, EC2NodeClass, InstanceTypes, Labels, OfferingKey, Resources, enclaves, labels};

use crate::user_data::{self, Registration};
use crate::{
    CapacityReservation, Catalog, ClusterInfo, Feature, FleetConfig, FleetOverride, FleetRequest, LaunchTemplate,
    ReservationMarket, ResolvedClass, capacity, disks, tags, template, type_labels,
};

/// CreateFleet accepts at most this many launch template configs.
const MAX_CONFIGS: usize = 50;
/// This many types are enough for EC2 to find capacity, and few enough for the request to be stored with its claim.
const MAX_TYPES: usize = 60;

#[derive(Clone, Copy, Debug)]
pub struct LaunchInput<'a> {
    pub class: &'a EC2NodeClass,
    pub resolved: &'a ResolvedClass,
    pub cluster: &'a ClusterInfo,
    pub catalog: &'a Catalog,
    pub types: &'a InstanceTypes,
    pub claim: &'a str,
    pub labels: &'a Labels,
    /// These include the pool's startup taints.
    pub taints: &'a [Taint],
    pub requests: &'a Resources,
    /// Lists the offerings on which the planned pods fit, with their prices.
    pub options: &'a [(OfferingKey, f64)],
    /// Overlays changed the prices, so EC2 must follow their order and not its own.
    pub prioritized: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Launch {
    /// There is one template for each of the request's configs, in the same order.
    pub templates: Vec<LaunchTemplate>,
    pub request: FleetRequest,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LaunchError {
    #[error("the EC2NodeClass is not ready: {0}")]
    NotReady(String),
    #[error("none of the planned offerings is available any more")]
    NoOfferings,
    #[error("{0}")]
    UserData(String),
}

/// An offering that can be launched now.
struct Candidate<'a> {
    key: &'a OfferingKey,
    price: f64,
    subnet_id: &'a str,
    template_key: TemplateKey<'a>,
}

/// Two candidates can share a launch template if their keys are equal.
#[derive(Clone, PartialEq)]
struct TemplateKey<'a> {
    image_id: &'a str,
    max_pods: i64,
    efa_cards: Range<i32>,
    reservation: Option<&'a CapacityReservation>,
}

impl Candidate<'_> {
    fn market(&self) -> Option<ReservationMarket> {
        self.template_key.reservation.map(|reservation| reservation.market)
    }
}

/// Asks for the best capacity type that is available: reserved, else spot, else on-demand.
pub fn prepare_launch(input: &LaunchInput) -> Result<Launch, LaunchError> {
    prepare(input, Room::Needed)
}

/// Gives the templates of a launch that was prepared before, and may itself have taken the last room in its subnet,
/// reservation or placement group.
pub fn prepare_replay(input: &LaunchInput) -> Result<Launch, LaunchError> {
    prepare(input, Room::Taken)
}

#[derive(Clone, Copy, PartialEq)]
enum Room {
    Needed,
    Taken,
}

fn prepare(input: &LaunchInput, room: Room) -> Result<Launch, LaunchError> {
    if let Some(reason) = input.resolved.not_ready() {
        return Err(LaunchError::NotReady(reason));
    }
    let candidates = input.options.iter().filter_map(|(key, price)| input.candidate(key, *price, room));
    let candidates = shortlist(candidates.collect());
    let best = candidates.first().ok_or(LaunchError::NoOfferings)?;
    let capacity_type = best.key.capacity_type;
    let mut request = FleetRequest {
        capacity_type,
        strategy: strategy(capacity_type, input.prioritized).to_owned(),
        configs: Vec::new(),
        tags: tags::with_claim(input.tags(), input.claim),
        capacity_block: best.market() == Some(ReservationMarket::CapacityBlock),
        interruptible: best.market() == Some(ReservationMarket::Interruptible),
        context: input.class.spec.context.clone(),
    };
    let mut templates = Vec::new();
    for (template_key, overrides) in overrides_by_template(&candidates).into_iter().take(MAX_CONFIGS) {
        let template = input.template(template_key, capacity_type)?;
        request.configs.push(FleetConfig {
            template: template.name.clone(),
            image_id: template.image_id.clone(),
            reservation_id: template_key.reservation.map(|reservation| reservation.id.clone()),
            overrides,
        });
        templates.push(template);
    }
    Ok(Launch { templates, request })
}

/// Keeps the candidates that can share a request with the best one, cheapest first.
fn shortlist(mut candidates: Vec<Candidate>) -> Vec<Candidate> {
    candidates.sort_by(|a, b| {
        let free =
            |candidate: &Candidate| Reverse(candidate.template_key.reservation.map(|reservation| reservation.free));
        let by_price = a.key.capacity_type.cmp(&b.key.capacity_type).then(a.price.total_cmp(&b.price));
        by_price.then_with(|| (free(a), a.key).cmp(&(free(b), b.key)))
    });
    let purchase_option = |candidate: &Candidate| (candidate.key.capacity_type, candidate.market());
    let best = candidates.first().map(purchase_option);
    let mut zones_by_type = BTreeMap::<&str, BTreeSet<&str>>::new();
    candidates.retain(|candidate| {
        let OfferingKey { instance_type, zone, .. } = candidate.key;
        let listed = zones_by_type.len() < MAX_TYPES || zones_by_type.contains_key(instance_type.as_str());
        // EC2 refuses a request that names a type and zone twice, even for two reservations.
        Some(purchase_option(candidate)) == best
            && listed
            && zones_by_type.entry(instance_type).or_default().insert(zone)
    });
    if matches!(best, Some((_, Some(ReservationMarket::CapacityBlock)))) {
        // A request can target only one block.
        candidates.truncate(1);
    }
    candidates
}

fn overrides_by_template<'a>(candidates: &'a [Candidate]) -> Vec<(&'a TemplateKey<'a>, Vec<FleetOverride>)> {
    let mut groups: Vec<(&TemplateKey, Vec<_>)> = Vec::new();
    for candidate in candidates {
        // Equal prices share a rank, which leaves the choice between them to EC2.
        let rank = candidates.partition_point(|other| other.price < candidate.price);
        let entry = FleetOverride {
            instance_type: candidate.key.instance_type.clone(),
            zone: candidate.key.zone.clone(),
            subnet_id: candidate.subnet_id.to_owned(),
            priority: u32::try_from(rank).unwrap_or(u32::MAX),
        };
        match groups.iter_mut().find(|(template_key, _)| **template_key == candidate.template_key) {
            Some((_, overrides)) => overrides.push(entry),
            None => groups.push((&candidate.template_key, vec![entry])),
        }
    }
    groups
}

const fn strategy(capacity_type: CapacityType, prioritized: bool) -> &'static str {
    match (capacity_type, prioritized) {
        (CapacityType::Spot, false) => "price-capacity-optimized",
        (CapacityType::Spot, true) => "capacity-optimized-prioritized",
        (_, false) => "lowest-price",
        (_, true) => "prioritized",
    }
}

impl<'a> LaunchInput<'a> {
    fn candidate(&self, key: &'a OfferingKey, price: f64, room: Room) -> Option<Candidate<'a>> {
        let instance_type = self.types.types.iter().find(|each| each.name == key.instance_type)?;
        instance_type.offerings.iter().find(|offering| {
            (offering.available || room == Room::Taken)
                && (&offering.zone, offering.capacity_type) == (&key.zone, key.capacity_type)
                && offering.reservation.as_ref().map(|reservation| &reservation.id) == key.reservation_id.as_ref()
                && self.types.allows_tenancy(offering, self.labels.get(labels::TENANCY).map(String::as_str))
        })?;
        if enclaves::are_requested(self.requests) && !self.catalog.spec(&key.instance_type)?.has(Feature::Enclaves) {
            return None;
        }
        let reservation = match &key.reservation_id {
            Some(id) => Some(self.resolved.reservation(id)?),
            None => None,
        };
        let writes_max_pods = self.class.spec.family() != AmiFamily::Custom;
        let template_key = TemplateKey {
            image_id: &self.resolved.image_for(&instance_type.labels)?.id,
            max_pods: if writes_max_pods { instance_type.capacity.get(PODS).units() } else { 0 },
            efa_cards: self.efa_cards(&key.instance_type)?,
            reservation,
        };
        let subnet = match room {
            Room::Needed => self.resolved.subnet_in(&key.zone)?,
            Room::Taken => self.resolved.subnets.iter().find(|subnet| subnet.zone == key.zone)?,
        };
        Some(Candidate { key, price, subnet_id: &subnet.id, template_key })
    }

    /// Returns the network cards that get an EFA. The range is empty if no pod requests one, or if the class lists its
    /// own interfaces.
    fn efa_cards(&self, instance_type: &str) -> Option<Range<i32>> {
        if self.requests.get(capacity::EFA).is_zero() || !self.class.spec.network_interfaces.is_empty() {
            return Some(0..0);
        }
        let spec = self.catalog.spec(instance_type)?;
        let (efas, cards) = (i32::try_from(spec.efa_interfaces).ok()?, i32::try_from(spec.network_cards).ok()?);
        // Types such as p6-b300 have one card more than EFAs, and keep the first for ordinary traffic.
        let first = i32::from(efas > 1 && cards > efas);
        Some(first..first + efas)
    }

    fn tags(&self) -> Labels {
        let mut tags = tags::class_tags(self.class, &self.cluster.name);
        // A NodeClaim made by hand has no pool, and IAM policies still ask for the tag.
        tags.insert(labels::NODE_POOL.to_owned(), self.labels.get(labels::NODE_POOL).cloned().unwrap_or_default());
        tags
    }

    fn template(&self, template_key: &TemplateKey, capacity_type: CapacityType) -> Result<LaunchTemplate, LaunchError> {
        let (class, resolved) = (&self.class.spec, self.resolved);
        let labels = self.boot_labels(template_key, capacity_type);
        let node = Registration { labels: &labels, taints: self.taints, max_pods: template_key.max_pods };
        let template = LaunchTemplate {
            name: String::new(),
            image_id: template_key.image_id.to_owned(),
            user_data: user_data::render(class, self.cluster, node).map_err(LaunchError::UserData)?,
            instance_profile: resolved.instance_profile.clone().unwrap_or_default(),
            block_devices: disks::mappings_for(class, self.labels),
            metadata_options: class.metadata_options.clone(),
            detailed_monitoring: class.detailed_monitoring.unwrap_or(false),
            nested_virtualization: class.nested_virtualization(),
            dedicated: self.labels.get(labels::TENANCY).is_some_and(|tenancy| tenancy == "dedicated"),
            enclaves: class.enables_enclaves() || enclaves::are_requested(self.requests),
            placement_group_id: resolved.placement_group.as_ref().map(|group| group.id.clone()),
            partition: self.labels.get(type_labels::PARTITION).and_then(|number| number.parse().ok()),
            reservation: template_key.reservation.map(|reservation| (reservation.id.clone(), reservation.market)),
            interfaces: template::interfaces(class, template_key.efa_cards.clone()),
            security_group_ids: resolved.security_groups.iter().map(|group| group.id.clone()).collect(),
            connection_tracking: class.connection_tracking.clone(),
            public_ip: class.associate_public_ip_address,
            prefix_count: class.ip_prefix_count.filter(|count| *count > 0),
            ipv6: self.cluster.is_ipv6(),
            spot: capacity_type == CapacityType::Spot,
            tags: self.tags(),
        };
        Ok(template.named())
    }

    /// Returns the labels to put in the user data. It leaves out those that vary by claim, type or zone, since each
    /// value would need its own template. They are added when the node registers.
    fn boot_labels(&self, template_key: &TemplateKey, capacity_type: CapacityType) -> Labels {
        let per_node = [
            labels::NODE_CLAIM,
            labels::CLAIM_TAG,
            labels::ZONE_ID,
            labels::RESERVATION_ID,
            labels::RESERVATION_TYPE,
            labels::RESERVATION_INTERRUPTIBLE,
            labels::NITRO_SANDBOX,
        ];
        let mut labels = self.labels.clone();
        labels.retain(|key, _| !key.starts_with(type_labels::PREFIX) && !per_node.contains(&key.as_str()));
        labels.insert(labels::CAPACITY_TYPE.to_owned(), capacity_type.to_string());
        if let Some(reservation) = template_key.reservation {
            labels.insert(labels::RESERVATION_ID.to_owned(), reservation.id.clone());
        }
        labels
    }
}
