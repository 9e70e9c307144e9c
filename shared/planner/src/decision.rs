//! The order of one decision: room for the waiting pods, the requests and the buffers, then the moves. Each plan is
//! audited before it is acted on. The functions and the command line both follow this sequence.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use jiff::SignedDuration;
use tenon_api::k8s::Pod;

use crate::requests::around_requests;
use crate::{
    Disruption, Fault, Options, Plan, RequestState, Snapshot, SnapshotNode, Unschedulable, check,
    disrupt_around_buffers, plan_request, provision, provision_buffers,
};

/// How long a node that is given pods is kept from moves. Any time ahead would do, since a decision is for one instant.
const LANDING: SignedDuration = SignedDuration::from_mins(1);

/// Carries plans out, so that the snapshot has one plan's nodes before the next plan is made.
pub trait Executor {
    fn snapshot(&mut self) -> &mut Snapshot;

    /// Whether pods are put on the existing nodes that a plan gives them. If not, only launches need an audit.
    fn binds_pods(&self) -> bool;

    /// The checker has refused a node of the plan, which is a bug in the solver. The plan goes on without that node.
    fn refuse(&mut self, fault: Fault);

    /// Breaks if the plan's launches were not made, and the requests and buffers must therefore wait.
    fn place_pods(&mut self, plan: Plan) -> ControlFlow<()>;

    /// Books room for the snapshot's requests with [`plan_request`]. An executor that sets none has nothing to do.
    fn serve_requests(&mut self, _options: &Options) {}

    /// The plan's pods are the buffers' placeholders.
    fn fill_buffers(&mut self, plan: Plan);
}

/// Finds room for the waiting pods, then for the requests, and then for the buffers. Each may use what the earlier
/// ones' nodes have to spare, except that a request's own nodes are kept for it.
pub fn find_room(executor: &mut impl Executor, options: &Options) {
    let binds_pods = executor.binds_pods();
    let (plan, faults) = around_requests(executor.snapshot(), options, |snapshot| {
        let mut plan = provision(snapshot, options);
        let needs_audit = !plan.nodes.is_empty() || !plan.existing.is_empty() && binds_pods;
        let faults = if needs_audit { check(snapshot, &plan, options) } else { Vec::new() };
        for fault in &faults {
            plan.nodes.retain(|node| node.name != fault.node);
            plan.existing.retain(|assignment| assignment.node != fault.node);
        }
        (plan, faults)
    });
    faults.into_iter().for_each(|fault| executor.refuse(fault));
    if executor.place_pods(plan).is_break() {
        return;
    }
    executor.serve_requests(options);
    if executor.snapshot().buffers().is_empty() {
        return;
    }
    let (mut plan, faults) = provision_buffers(executor.snapshot(), options);
    for fault in faults {
        plan.nodes.retain(|node| node.name != fault.node);
        executor.refuse(fault);
    }
    executor.fill_buffers(plan);
}

/// What Tenon would do now.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Decision {
    /// The nodes of pools that are asleep, each with words that say until when.
    pub asleep: Vec<(String, String)>,
    pub pods: Plan,
    /// One for each request, in the snapshot's order. Their pods are placeholders.
    pub requests: Vec<Plan>,
    /// It has only launches, since nothing is put on the nodes whose room a buffer counts on.
    pub buffers: Plan,
    pub disruption: Disruption,
    pub faults: Vec<Fault>,
}

/// Makes a whole decision on paper, and leaves the snapshot as it was. `name_nodes` is given the plans for the pods,
/// each request and the buffers in turn, and returns a name for each of its launches that no other node has.
pub fn decide(snapshot: &mut Snapshot, options: &Options, name_nodes: impl FnMut(&Plan) -> Vec<String>) -> Decision {
    let has_managed_nodes = snapshot.nodes().any(|node| node.managed.is_some());
    let (old_requests, (decision, consumers, old_nodes, old_pods)) = (snapshot.requests().to_vec(), Default::default());
    let mut paper =
        OnPaper { snapshot, options, name_nodes, has_managed_nodes, decision, consumers, old_nodes, old_pods };
    paper.drain_sleeping_pools();
    find_room(&mut paper, options);
    if has_managed_nodes {
        paper.decision.disruption = disrupt_around_buffers(paper.snapshot, options);
    }
    paper.snapshot.set_requests(old_requests);
    paper.undo()
}

/// Carries plans out in the snapshot alone, and remembers how to undo that.
struct OnPaper<'a, F> {
    snapshot: &'a mut Snapshot,
    options: &'a Options,
    name_nodes: F,
    has_managed_nodes: bool,
    decision: Decision,
    /// The pods that wait for a request. They count as left out only if it is not met.
    consumers: Vec<Unschedulable>,
    /// What each name stood for before it was set, in the order of the changes.
    old_nodes: Vec<(String, Option<SnapshotNode>)>,
    old_pods: Vec<Arc<Pod>>,
}

impl<F> OnPaper<'_, F> {
    fn drain_sleeping_pools(&mut self) {
        let mut asleep = Vec::new();
        for pool in self.snapshot.pools() {
            let Some(notice) = pool.object.sleep().ok().and_then(|sleep| sleep.notice(self.options.now)) else {
                continue;
            };
            let is_member =
                |node: &&SnapshotNode| node.managed.as_ref().is_some_and(|it| it.pool == pool.object.metadata.name);
            asleep.extend(self.snapshot.nodes().filter(is_member).map(|node| (node.clone(), notice.clone())));
        }
        for (node, notice) in asleep {
            self.decision.asleep.push((node.name.clone(), notice));
            self.set_node(SnapshotNode { leaving: true, ..node });
        }
    }

    fn set_node(&mut self, node: SnapshotNode) {
        self.old_nodes.push((node.name.clone(), self.snapshot.node(&node.name).cloned()));
        self.snapshot.set_node(node);
    }

    fn bind(&mut self, pods: &[Arc<Pod>], node: &str) {
        for pod in pods {
            self.old_pods.push(Arc::clone(pod));
            let bound = Pod { node_name: Some(node.to_owned()), unschedulable: false, ..Pod::clone(pod) };
            self.snapshot.set_pod(Arc::new(bound));
        }
    }

    fn undo(self) -> Decision {
        self.old_pods.into_iter().for_each(|pod| self.snapshot.set_pod(pod));
        for (name, old) in self.old_nodes.into_iter().rev() {
            match old {
                Some(node) => self.snapshot.set_node(node),
                None => self.snapshot.remove_node(&name),
            }
        }
        self.decision
    }
}

impl<F: FnMut(&Plan) -> Vec<String>> Executor for OnPaper<'_, F> {
    fn snapshot(&mut self) -> &mut Snapshot {
        self.snapshot
    }

    fn binds_pods(&self) -> bool {
        true
    }

    fn refuse(&mut self, fault: Fault) {
        self.decision.faults.push(fault);
    }

    fn place_pods(&mut self, mut plan: Plan) -> ControlFlow<()> {
        let waiting = self.snapshot.requests().iter().filter(|request| request.state == RequestState::Waiting);
        let waiting: BTreeSet<_> = waiting.map(|request| &request.key).collect();
        let waits = |left: &mut Unschedulable| left.pod.consumed_request().is_some_and(|key| waiting.contains(&key));
        self.consumers = plan.unschedulable.extract_if(.., waits).collect();
        let names = (self.name_nodes)(&plan);
        // No buffer or move may count on room, or on a pool's limit, that the pending pods have taken.
        if self.has_managed_nodes || !self.snapshot.buffers().is_empty() || !self.snapshot.requests().is_empty() {
            for (planned, name) in plan.nodes.iter().zip(names) {
                self.set_node(self.snapshot.launching(planned, name.clone()));
                self.bind(&planned.pods, &name);
            }
            for assignment in &plan.existing {
                if let Some(mut node) = self.snapshot.node(&assignment.node).cloned() {
                    if let Some(managed) = &mut node.managed {
                        managed.pinned_until = self.options.now.checked_add(LANDING).ok();
                    }
                    self.set_node(node);
                }
                self.bind(&assignment.pods, &assignment.node);
            }
        }
        self.decision.pods = plan;
        ControlFlow::Continue(())
    }

    fn serve_requests(&mut self, options: &Options) {
        let mut requests = self.snapshot.requests().to_vec();
        for index in 0..requests.len() {
            let request = &mut requests[index];
            let mut planned = plan_request(self.snapshot, options, request);
            if planned.obstacle().is_some() {
                let is_its_own = |left: &mut Unschedulable| left.pod.consumed_request().as_ref() == Some(&request.key);
                planned.plan.unschedulable.extend(self.consumers.extract_if(.., is_its_own));
            }
            let names = (self.name_nodes)(&planned.plan);
            for (node, name) in planned.plan.nodes.iter().zip(&names) {
                self.set_node(self.snapshot.launching(node, name.clone()));
            }
            request.rooms = planned.rooms(request, &names);
            request.own_nodes.extend(names);
            self.snapshot.set_requests(requests.clone());
            self.decision.faults.extend(planned.faults);
            self.decision.requests.push(planned.plan);
        }
    }

    fn fill_buffers(&mut self, mut plan: Plan) {
        plan.existing.clear();
        for (planned, name) in plan.nodes.iter().zip((self.name_nodes)(&plan)) {
            self.set_node(self.snapshot.launching(planned, name));
        }
        self.decision.buffers = plan;
    }
}
