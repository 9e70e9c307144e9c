//! The MIG devices that each GPU of a node is cut into.

use std::collections::BTreeMap;

use super::models::{MODELS, Model};

/// No GPU holds more devices than this.
const MOST_DEVICES: u32 = 7;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Layout {
    /// As many devices of this profile as the GPU holds.
    Filled(&'static str),
    Counted(BTreeMap<&'static str, u32>),
}

fn known_profile(text: &str) -> Result<&'static str, String> {
    let mut names = MODELS.iter().flat_map(|model| model.profiles).map(|profile| profile.name);
    names.find(|name| *name == text.trim()).ok_or_else(|| {
        format!("{:?} is not a MIG profile that Tenon knows for a GPU in EC2, like \"1g.10gb\"", text.trim())
    })
}

impl Layout {
    /// Reads `1g.10gb`, or a list like `1g.10gb=2,3g.40gb=1`. Some GPU must be able to take it.
    pub fn parse(text: &str) -> Result<Self, String> {
        if !text.contains([',', '=']) {
            return known_profile(text).map(Self::Filled);
        }
        let mut counts = BTreeMap::new();
        for entry in text.split(',') {
            let (profile, count) = (entry.split_once('='))
                .ok_or_else(|| format!("{:?} has no count; a list is like \"1g.10gb=2,3g.40gb=1\"", entry.trim()))?;
            let profile = known_profile(profile)?;
            let count = count.trim().parse().ok().filter(|count| (1..=MOST_DEVICES).contains(count));
            let count = count.ok_or_else(|| format!("the count of {profile} must be from 1 to {MOST_DEVICES}"))?;
            if counts.insert(profile, count).is_some() {
                return Err(format!("{profile} is given twice"));
            }
        }
        let has_profiles = |model: &&Model| counts.keys().all(|name| model.profile(name).is_some());
        let mut outcomes: Vec<_> = MODELS.iter().filter(has_profiles).map(|model| fit(&counts, model)).collect();
        outcomes.sort_by_key(Result::is_err);
        match outcomes.first() {
            Some(Ok(())) => Ok(Self::Counted(counts)),
            Some(Err(why)) => Err(format!("fits no GPU in EC2: one with these profiles {why}")),
            None => Err("fits no GPU in EC2: none has all of these profiles".to_owned()),
        }
    }

    pub fn has_one_profile(&self) -> bool {
        !matches!(self, Self::Counted(counts) if counts.len() > 1)
    }

    /// Returns how many devices of each profile one GPU gets. The error continues a sentence about the GPU.
    pub fn on(&self, model: &Model) -> Result<BTreeMap<&'static str, u32>, String> {
        let counts = match self {
            Self::Counted(counts) => counts.clone(),
            Self::Filled(name) => {
                let fitting = (2..=MOST_DEVICES).rfind(|count| fit(&[(*name, *count)].into(), model).is_ok());
                [(*name, fitting.unwrap_or(1))].into()
            }
        };
        fit(&counts, model).map(|()| counts)
    }
}

/// A profile may start only at certain slices, but on these GPUs some order works whenever both sums do.
fn fit(counts: &BTreeMap<&str, u32>, model: &Model) -> Result<(), String> {
    let whole = model.profiles.last().ok_or("has no MIG")?;
    let (mut compute, mut memory) = (0, 0);
    for (name, count) in counts {
        let profile = model.profile(name).ok_or_else(|| format!("has no MIG profile {name}"))?;
        (compute, memory) = (compute + count * profile.compute_slices, memory + count * profile.memory_slices);
    }
    for (kind, needed, present) in [("compute", compute, whole.compute_slices), ("memory", memory, whole.memory_slices)]
    {
        if needed > present {
            return Err(format!("has {present} {kind} slices, and the layout takes {needed}"));
        }
    }
    Ok(())
}
