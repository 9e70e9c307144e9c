//! What claims have taken of one node's devices.

use tenon_api::Quantity;
use tenon_api::k8s::{Amounts, CounterSet, Device, DeviceCapacity};

use crate::pool::DevicePool;

/// A device, as the index of its pool and its index there.
pub(crate) type DeviceId = (usize, usize);

/// Each entry is one allocation of a device. It has the consumed capacity if others may have the device too.
#[derive(Clone, Debug, Default)]
pub(crate) struct Usage(pub Vec<(DeviceId, Option<Amounts>)>);

impl Usage {
    fn of(&self, id: DeviceId) -> impl Iterator<Item = &Option<Amounts>> {
        self.0.iter().filter(move |(used, _)| *used == id).map(|(_, consumed)| consumed)
    }

    pub fn is_unused(&self, id: DeviceId) -> bool {
        self.of(id).next().is_none()
    }

    /// Whether the device can be allocated once more.
    pub fn allows(&self, pool: &DevicePool, id: DeviceId, wanted: Option<&Amounts>) -> bool {
        let device = &pool.devices()[id.1];
        if self.is_unused(id) {
            return self.has_counters_for(pool, id);
        }
        let has_left = |(name, amount): (&String, &Quantity)| {
            let taken = self.of(id).flatten().filter_map(|consumed| consumed.get(name));
            device.capacity.get(name).is_some_and(|all| taken.fold(*amount, |sum, one| sum + *one) <= all.value)
        };
        self.of(id).all(Option::is_some) && wanted.is_some_and(|wanted| wanted.iter().all(has_left))
    }

    /// Partitions of one piece of hardware draw on the same counters, once each however often they are allocated.
    fn has_counters_for(&self, pool: &DevicePool, id: DeviceId) -> bool {
        pool.devices()[id.1].consumes_counters.iter().all(|wanted| {
            wanted.counters.iter().all(|(counter, amount)| {
                let value_in = |sets: &[CounterSet]| {
                    let set = sets.iter().find(|set| set.name == wanted.name);
                    set.and_then(|set| set.counters.get(counter)).map_or(Quantity::ZERO, |it| it.value)
                };
                let in_use = pool.devices().iter().enumerate().filter(|(other, _)| !self.is_unused((id.0, *other)));
                in_use.fold(amount.value, |sum, (_, other)| sum + value_in(&other.consumes_counters))
                    <= value_in(pool.shared_counters())
            })
        })
    }
}

/// Whether the device is large enough for a request's `capacity`, which for a device that is not shared only filters.
pub(crate) fn has_capacity(device: &Device, requested: &Amounts) -> bool {
    requested.iter().all(|(name, amount)| device.capacity.get(name).is_some_and(|all| *amount <= all.value))
}

/// Returns what one allocation of a shared device consumes, or `None` if the device's policy refuses the request.
pub(crate) fn consumption(device: &Device, requested: &Amounts) -> Option<Amounts> {
    let consumed = |(name, capacity): (&String, &DeviceCapacity)| {
        let amount = granted(capacity, requested.get(name).copied())?;
        (amount <= capacity.value).then(|| (name.clone(), amount))
    };
    device.capacity.iter().map(consumed).collect()
}

/// A request is rounded up to the next amount that the policy allows.
fn granted(capacity: &DeviceCapacity, requested: Option<Quantity>) -> Option<Quantity> {
    let Some(policy) = &capacity.request_policy else { return requested.or(Some(capacity.value)) };
    let Some(requested) = requested else { return policy.default.or(Some(capacity.value)) };
    match &policy.valid_range {
        Some(range) => {
            let excess = (requested - range.min).milli().max(0).unsigned_abs();
            let step = range.step.map_or(1, |step| step.milli().max(1).unsigned_abs());
            let rounded = range.min + Quantity::from_milli(excess.checked_next_multiple_of(step)?.try_into().ok()?);
            range.max.is_none_or(|max| rounded <= max).then_some(rounded)
        }
        None if policy.valid_values.is_empty() => Some(requested),
        None => policy.valid_values.iter().copied().filter(|valid| *valid >= requested).min(),
    }
}
