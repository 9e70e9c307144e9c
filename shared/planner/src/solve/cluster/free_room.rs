//! Finds the best hosts that hold a pod, as kube-scheduler's scoring would, without looking at the others.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;

use fixedbitset::FixedBitSet;

use super::ranking::{HIGHEST_SCORE, Ranking};
use crate::amounts::BasicResources;
use crate::ids::HostId;

/// Dividing memory by this makes 1 GiB comparable to one CPU.
const GIB_PER_CPU: f32 = (1 << 30) as f32;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Leaf {
    pub host: HostId,
    pub free: BasicResources,
    pub allocatable: BasicResources,
    /// A first choice is preferred to every other host, whatever its score.
    pub first_choice: bool,
    pub open: bool,
    pub removed: bool,
}

/// The most that any host of a subtree has.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Bound {
    measures: [f32; 4],
    /// The score is zero if no host has a place for a pod.
    score: u32,
}

/// Returns measures that never fall as room grows. The two mixed ones rule out subtrees whose free CPU and free memory
/// are on different hosts.
fn measures(BasicResources([cpu, memory, _]): BasicResources) -> [f32; 4] {
    let (cpu, memory) = (cpu as f32, memory as f32 / GIB_PER_CPU);
    [cpu, memory, cpu.min(memory), cpu.min(memory / 4.0)]
}

impl Bound {
    fn of(leaf: &Leaf, ranking: &Ranking, others: &[(f32, f32)]) -> Self {
        if !leaf.open || leaf.removed || leaf.free.0[2] <= 0 {
            return Self::default();
        }
        let score = ranking.score(leaf.free, leaf.allocatable, others);
        Self { measures: measures(leaf.free), score: 1 + score + u32::from(leaf.first_choice) * (HIGHEST_SCORE + 1) }
    }

    fn over(self, other: Self) -> Self {
        let measures = std::array::from_fn(|index| self.measures[index].max(other.measures[index]));
        Self { measures, score: self.score.max(other.score) }
    }
}

/// A complete binary tree in an array: the root is 1, and leaf `n` is `width + n`.
#[derive(Clone, Debug, Default)]
pub(crate) struct FreeRoomTree {
    leaves: Vec<Leaf>,
    tree: Vec<Bound>,
    width: usize,
    first_host: HostId,
    positions: Vec<u32>,
    ranking: Ranking,
}

impl FreeRoomTree {
    /// The emptiest hosts come first.
    pub fn new(leaves: Vec<Leaf>, hosts: std::ops::Range<HostId>) -> Self {
        Self::ranked(leaves, hosts, Ranking::default())
    }

    pub(super) fn ranked(leaves: Vec<Leaf>, hosts: std::ops::Range<HostId>, ranking: Ranking) -> Self {
        let width = leaves.len().next_power_of_two();
        let mut tree = vec![Bound::default(); 2 * width];
        let mut positions = vec![u32::MAX; hosts.len()];
        for (position, leaf) in leaves.iter().enumerate() {
            tree[width + position] = Bound::of(leaf, &ranking, &[]);
            positions[(leaf.host - hosts.start) as usize] = position as u32;
        }
        (1..width).rev().for_each(|node| tree[node] = tree[2 * node].over(tree[2 * node + 1]));
        Self { leaves, tree, width, first_host: hosts.start, positions, ranking }
    }

    fn position(&self, host: HostId) -> Option<usize> {
        let position = *self.positions.get(host.checked_sub(self.first_host)? as usize)?;
        (position != u32::MAX).then_some(position as usize)
    }

    pub fn holds(&self, host: HostId, needs: BasicResources) -> bool {
        self.position(host).is_some_and(|at| needs.fits_in(self.leaves[at].free))
    }

    pub fn change(&mut self, host: HostId, change: impl FnOnce(&mut Leaf)) {
        let Some(position) = self.position(host) else { return };
        change(&mut self.leaves[position]);
        let mut node = self.width + position;
        let mut bound = Bound::of(&self.leaves[position], &self.ranking, &[]);
        while self.tree[node] != bound {
            self.tree[node] = bound;
            if node == 1 {
                break;
            }
            bound = bound.over(self.tree[node ^ 1]);
            node /= 2;
        }
    }

    /// Returns an empty set of subtrees, for `reject_host` to fill with those in which a filter list admits no host.
    pub fn no_rejected_subtrees(&self) -> FixedBitSet {
        FixedBitSet::with_capacity(self.tree.len())
    }

    pub fn reject_host(&self, host: HostId, rejected_subtrees: &mut FixedBitSet) {
        let Some(mut node) = self.position(host).map(|position| self.width + position) else { return };
        rejected_subtrees.insert(node);
        while node > 1 && rejected_subtrees.contains(node ^ 1) {
            node /= 2;
            rejected_subtrees.insert(node);
        }
    }
}

/// Visits hosts from the best down. While it lasts, only hosts that it has already returned may change.
#[derive(Debug)]
pub(crate) struct Search {
    needs: BasicResources,
    measures: [f32; 4],
    /// The subtrees still to visit, each as its score, its first leaf and its root.
    frontier: BinaryHeap<(u32, Reverse<usize>, usize)>,
    /// The score of each leaf, if it is not the tree's.
    leaf_scores: Option<Rc<[u32]>>,
}

impl Search {
    pub fn new(rooms: &FreeRoomTree, needs: BasicResources) -> Self {
        let mut search = Self { needs, measures: measures(needs), frontier: BinaryHeap::new(), leaf_scores: None };
        search.push(rooms, 1);
        search
    }

    /// Scores every host once, with the weight and the free share of the further resources that `others` gives for it.
    pub fn weighing(rooms: &FreeRoomTree, needs: BasicResources, others: impl Fn(HostId) -> Vec<(f32, f32)>) -> Self {
        let score = |leaf: &Leaf| {
            if needs.fits_in(leaf.free) { Bound::of(leaf, &rooms.ranking, &others(leaf.host)).score } else { 0 }
        };
        let leaf_scores = Some(rooms.leaves.iter().map(score).collect());
        let mut search = Self { leaf_scores, ..Self::new(rooms, needs).emptied() };
        (0..rooms.leaves.len()).for_each(|position| search.push(rooms, rooms.width + position));
        search
    }

    /// Returns a search for the same needs that visits only the hosts passed to `revisit`.
    pub fn emptied(&self) -> Self {
        Self { frontier: BinaryHeap::new(), leaf_scores: self.leaf_scores.clone(), ..*self }
    }

    fn push(&mut self, rooms: &FreeRoomTree, node: usize) {
        let Some(bound) = rooms.tree.get(node).filter(|bound| bound.score > 0) else { return };
        let score = self.leaf_scores.as_ref().map_or(bound.score, |scores| scores[node - rooms.width]);
        if score > 0 && self.measures.iter().zip(bound.measures).all(|(need, most)| *need <= most) {
            self.frontier.push((score, Reverse(node << (rooms.width.ilog2() - node.ilog2())), node));
        }
    }

    pub fn revisit(&mut self, rooms: &FreeRoomTree, host: HostId) {
        if let Some(position) = rooms.position(host) {
            self.push(rooms, rooms.width + position);
        }
    }

    /// No host still to come scores higher.
    pub fn best_score(&self) -> u32 {
        self.frontier.peek().map_or(0, |(score, ..)| *score)
    }

    pub fn next(&mut self, rooms: &FreeRoomTree, rejected_subtrees: &FixedBitSet) -> Option<HostId> {
        while let Some((.., node)) = self.frontier.pop() {
            match node.checked_sub(rooms.width).map(|position| &rooms.leaves[position]) {
                _ if rejected_subtrees.contains(node) => {}
                Some(leaf) if self.needs.fits_in(leaf.free) => return Some(leaf.host),
                Some(_) => {}
                None => (0..2).for_each(|side| self.push(rooms, 2 * node + side)),
            }
        }
        None
    }
}
