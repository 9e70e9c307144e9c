//! Offers each instance type with each size to which its volume may grow, so that the packer weighs the price of a
//! disk like that of a larger type.

use fixedbitset::FixedBitSet;
use tenon_api::requirements::ValueSet;
use tenon_api::resources::EPHEMERAL_STORAGE;
use tenon_api::{DiskSizes, GrownDisk};

use super::pool_offerings::{Offer, OfferId, PoolOfferings, Shape};

impl PoolOfferings {
    /// Keeps only the sizes that hold the DaemonSets, which the class's own may not.
    pub(super) fn add_grown_disks(&mut self, sizes: &DiskSizes) {
        if sizes.grown.is_empty() {
            return;
        }
        let mut variants = Vec::new();
        for own in std::mem::take(&mut self.shapes) {
            let grown = if sizes.grows_on(&self.instance_type_of(&own).name) { &sizes.grown[..] } else { &[] };
            let first = self.shapes.len();
            for disk in [None].into_iter().chain(grown.iter().copied().map(Some)) {
                let shape = Shape { disk, ..own.clone() };
                if self.room(&shape, EPHEMERAL_STORAGE) >= 0 {
                    self.shapes.push(shape);
                }
            }
            variants.push(first..self.shapes.len());
        }
        for offer in std::mem::take(&mut self.offers) {
            for shape in variants[offer.shape].clone() {
                self.offers.push(Offer { shape, cost: offer.cost + self.shapes[shape].added_price(), ..offer });
            }
        }
    }

    /// The size of the offer's volume, if it is grown. All options of one launch have the same.
    pub fn grown_gib(&self, offer: OfferId) -> Option<u32> {
        self.shape(offer).disk.map(|disk| disk.gib)
    }

    /// Identifies the offer's capacity in EC2, which is the same whatever the disk.
    pub fn offering_index(&self, offer: OfferId) -> (usize, usize) {
        (self.offers[offer].instance_type, self.offers[offer].offering)
    }

    /// What a node counts against a price cap, in dollars an hour.
    pub(super) fn capped_price(&self, offer: &Offer) -> f64 {
        offer.price + self.shapes[offer.shape].added_price()
    }

    /// A pod can keep away from grown disks by their label. It cannot ask for one, since only requests decide the size.
    pub(super) fn meeting_disk_label(&self, values: &ValueSet) -> FixedBitSet {
        let admits = |disk: GrownDisk| values.admits(Some(&disk.gib.to_string()));
        self.select_shapes(|shape| values.admits(None) && shape.disk.is_none_or(admits))
    }
}

impl Shape {
    fn added_price(&self) -> f64 {
        self.disk.map_or(0.0, |disk| disk.added_price)
    }
}
