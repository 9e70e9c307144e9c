//! A pod's constraints as a list of levels. The first keeps every preference, and each later one drops some.

use std::cmp::Reverse;
use std::rc::Rc;

use tenon_api::k8s::{
    InclusionPolicy, Operator, PodAffinityTerm, PodSpec, PreferredPodTerm, TopologySpread, WhenUnsatisfiable,
};
use tenon_api::labels::NODE_POOL;
use tenon_api::requirements::Requirements;

use super::domain_counts::{Constraint, Purpose, Rule, Topology};
use crate::PreferencePolicy;
use crate::device_demand::DeviceDemand;
use crate::ids::PodGroupId;
use crate::selection::{alternatives, named_nodes};
use crate::snapshot::PodGroup;
use crate::solve::cluster::{ClusterState, FilterListId, HOST_KEY, Selector, SpreadScope};
use crate::solve::launchable::{DeviceFilter, NodeFilter};

/// Where terms and volumes multiply beyond this, the later alternatives are not tried.
const MAX_ALTERNATIVES: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct Level {
    pub filter_list: FilterListId,
    pub constraints: Vec<Constraint>,
}

#[derive(Debug)]
pub(crate) struct PodConstraints {
    /// There is always at least one level.
    pub levels: Vec<Level>,
    /// The pod asks for a node outside every pool, so it is not reported when it gets none.
    pub excludes_all_pools: bool,
}

/// Combines each alternative on the left with each on the right, and keeps those that some node could meet.
pub(crate) fn cross(left: &[Requirements], right: &[Requirements]) -> Vec<Requirements> {
    let all = || left.iter().flat_map(|first| right.iter().map(move |second| first.clone().and(second)));
    let possible: Vec<_> =
        all().filter(|both| !both.iter().any(|(_, values)| values.is_contradiction())).take(MAX_ALTERNATIVES).collect();
    // A contradiction is kept so that it can be explained.
    if possible.is_empty() { all().take(1).collect() } else { possible }
}

/// Returns why no node is sought for pods of this spec, if it is invalid.
pub(crate) fn rejection_reason(spec: &PodSpec) -> Option<String> {
    let terms = || spec.affinity.node_affinity.required.iter().flat_map(|required| &required.node_selector_terms);
    terms().flat_map(|term| &term.match_expressions).find_map(|one| {
        let fault = match (one.operator, &one.values[..]) {
            (Operator::In, []) => "needs a value",
            (Operator::In | Operator::NotIn | Operator::Exists | Operator::DoesNotExist, _) => return None,
            (_, [only]) if only.parse::<i64>().is_ok_and(|number| number >= 0) => return None,
            _ => "needs one whole number that is not negative",
        };
        Some(format!("its node affinity {} {:?} {fault}", one.key, one.operator))
    })
}

pub(crate) struct ConstraintsBuilder<'b, 'a> {
    pub cluster: &'b mut ClusterState<'a>,
    pub topology: &'b mut Topology<'a>,
    pub group: PodGroupId,
    /// The alternative requirements of the pod's volumes, allocated claims and operating system.
    pub volumes: &'b [Requirements],
    pub overflow_requests: &'b [(&'a str, i64)],
    pub devices: Option<&'b Rc<DeviceDemand>>,
    pub spot: bool,
}

impl<'a> ConstraintsBuilder<'_, 'a> {
    fn group(&self) -> &'a PodGroup {
        &self.cluster.snapshot.pod_groups[self.group]
    }

    pub fn build(mut self) -> PodConstraints {
        let spec = &*self.group().spec;
        let required = alternatives(&spec.node_selector, spec.affinity.node_affinity.required.as_ref());
        let excludes_all_pools = !required.is_empty()
            && required
                .iter()
                .all(|all| all.get(NODE_POOL).is_some_and(|pools| pools.admits(None) && pools.pick().is_none()));
        let places = cross(&required, self.volumes);
        let hard = self.hard_constraints(&required);
        let mut levels = Vec::new();
        if self.cluster.options.preferences == PreferencePolicy::Respect {
            self.add_preference_levels(&required, &places, &hard, &mut levels);
        }
        for avoids_soft_taints in [true, false] {
            levels
                .push(Level { filter_list: self.filter_list(&places, avoids_soft_taints), constraints: hard.clone() });
        }
        PodConstraints { levels, excludes_all_pools }
    }

    /// Adds one level for each preference. The next level no longer has that preference.
    fn add_preference_levels(
        &mut self,
        required: &[Requirements],
        places: &[Requirements],
        hard: &[Constraint],
        levels: &mut Vec<Level>,
    ) {
        let spec = &*self.group().spec;
        let heaviest_first = |terms: &'a [PreferredPodTerm]| {
            let mut terms: Vec<&PreferredPodTerm> = terms.iter().collect();
            terms.sort_by_key(|term| Reverse(term.weight));
            terms.into_iter().map(|term| &term.pod_affinity_term)
        };
        let mut soft: Vec<Constraint> = heaviest_first(&spec.affinity.pod_affinity.preferred)
            .map(|term| self.affinity(term, std::slice::from_ref(term)))
            .collect();
        soft.extend(heaviest_first(&spec.affinity.pod_anti_affinity.preferred).map(|term| self.anti_affinity(term)));
        let pod_terms = soft.len();
        soft.extend(self.spreads(required, WhenUnsatisfiable::ScheduleAnyway));
        let mut node_terms: Vec<_> = spec.affinity.node_affinity.preferred.iter().collect();
        node_terms.sort_by_key(|term| Reverse(term.weight));
        for dropped in 0..soft.len() + node_terms.len() {
            let node_terms_dropped = dropped.saturating_sub(pod_terms).min(node_terms.len());
            let filter_list = match node_terms.get(node_terms_dropped) {
                Some(term) => self.filter_list(&cross(places, &[term.preference.match_expressions[..].into()]), true),
                None => self.filter_list(places, true),
            };
            levels.push(Level { filter_list, constraints: [hard, &soft[dropped - node_terms_dropped..]].concat() });
        }
    }

    fn filter_list(&mut self, places: &[Requirements], avoids_soft_taints: bool) -> FilterListId {
        let spec = &*self.group().spec;
        let ranks: Vec<Option<DeviceFilter>> = match self.devices {
            Some(demand) => {
                let ranked = |rank: &usize| Some(DeviceFilter { demand: Rc::clone(demand), passed_over: *rank });
                self.cluster.launchable.devices.profile(demand).ranks.iter().map(ranked).collect()
            }
            None => vec![None],
        };
        let filter = |(devices, requirements): (&Option<DeviceFilter>, &Requirements)| NodeFilter {
            devices: devices.clone(),
            requirements: requirements.clone(),
            tolerations: &spec.tolerations,
            avoids_soft_taints,
            spot: self.spot,
            ports: &spec.host_ports,
            overflow_requests: self.overflow_requests.to_vec(),
            daemon_rules: Vec::new(),
        };
        let ways = ranks.iter().flat_map(|rank| places.iter().map(move |place| (rank, place)));
        let filters = ways.map(|way| self.cluster.launchable.filters.id(filter(way))).collect();
        self.cluster.filter_lists.id(filters)
    }

    fn hard_constraints(&mut self, required: &[Requirements]) -> Vec<Constraint> {
        let affinity = &self.group().spec.affinity;
        let mut constraints = self.spreads(required, WhenUnsatisfiable::DoNotSchedule);
        constraints.extend(
            affinity.pod_affinity.required.iter().map(|term| self.affinity(term, &affinity.pod_affinity.required)),
        );
        constraints.extend(affinity.pod_anti_affinity.required.iter().map(|term| self.anti_affinity(term)));
        // The first pod to be scheduled allocates a shared claim, and the others must join it.
        for claim in self.devices.into_iter().flat_map(|demand| demand.shared_claims()) {
            let users = self.cluster.topology_index.users_of(claim);
            let counts = self.topology.counts_for(self.cluster, users, HOST_KEY, Purpose::SelfAffinity);
            constraints.push(Constraint { counts, rule: Rule::Affinity });
        }
        constraints
    }

    fn spreads(&mut self, required: &[Requirements], when: WhenUnsatisfiable) -> Vec<Constraint> {
        let group = self.group();
        let constraint = |spread: &'a TopologySpread| {
            let honours_affinity = spread.node_affinity_policy != Some(InclusionPolicy::Ignore);
            let scope = SpreadScope {
                alternatives: if honours_affinity { required.to_vec() } else { vec![Requirements::default()] },
                tolerations: (spread.node_taints_policy == Some(InclusionPolicy::Honor))
                    .then_some(&group.spec.tolerations),
            };
            let rule = Rule::Spread { max_skew: spread.max_skew.max(1), min_domains: spread.min_domains.unwrap_or(0) };
            self.constraint(
                vec![Selector::of_spread(group, spread)],
                &spread.topology_key,
                |_| Purpose::Spread(Rc::new(scope)),
                rule,
            )
        };
        group.spreads().iter().filter(|spread| spread.when_unsatisfiable == when).map(constraint).collect()
    }

    /// kube-scheduler counts only the pods that all of a pod's required terms select.
    fn affinity(&mut self, term: &'a PodAffinityTerm, together: &'a [PodAffinityTerm]) -> Constraint {
        let selectors = together.iter().map(|term| Selector::of_term(self.group(), term)).collect();
        let purpose = |selects_itself| if selects_itself { Purpose::SelfAffinity } else { Purpose::Affinity };
        self.constraint(selectors, &term.topology_key, purpose, Rule::Affinity)
    }

    fn anti_affinity(&mut self, term: &'a PodAffinityTerm) -> Constraint {
        self.constraint(
            vec![Selector::of_term(self.group(), term)],
            &term.topology_key,
            |_| Purpose::AntiAffinity,
            Rule::AntiAffinity,
        )
    }

    fn constraint(
        &mut self,
        selectors: Vec<Selector<'a>>,
        key: &'a str,
        purpose: impl FnOnce(bool) -> Purpose<'a>,
        rule: Rule,
    ) -> Constraint {
        let (match_set, key) = (self.cluster.topology_index.match_set(selectors), self.cluster.topology_index.key(key));
        let purpose = purpose(self.cluster.topology_index.match_sets[match_set].binary_search(&self.group).is_ok());
        Constraint { counts: self.topology.counts_for(self.cluster, match_set, key, purpose), rule }
    }
}

impl ClusterState<'_> {
    /// Returns whether such a pod can run only on nodes that it, or a volume of it, names.
    pub(crate) fn names_its_nodes(&self, pod_constraints: &PodConstraints) -> bool {
        let is_named = |filter: &usize| named_nodes(&self.launchable.filters[*filter].requirements).is_some();
        pod_constraints.levels.last().is_some_and(|level| self.filter_lists[level.filter_list].iter().all(is_named))
    }
}
