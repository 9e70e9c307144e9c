//! The annotations of a pool that hold one value each.

use crate::decimal::parse_decimal;
use crate::requirements::Requirements;
use crate::{CapacityType, Duration, Invalid, Labels, NodePool, Spread, labels};

const DEFAULT_CANARY_WAIT: Duration = Duration::from_secs(120);
const DEFAULT_SPOT_SHARE: f64 = 25.0;

/// Reads dollars an hour, like `12.50`.
pub fn parse_price(text: &str) -> Result<f64, String> {
    parse_decimal(text.trim()).ok_or_else(|| format!("{text:?} is not an amount of dollars an hour, like \"12.50\""))
}

pub(crate) fn setting<T>(
    annotations: &Labels,
    key: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, Invalid> {
    let parsed = annotations.get(key).map(String::as_str).map(parse).transpose();
    parsed.map_err(|message| Invalid::new(format!("metadata.annotations[{key}]"), message))
}

impl NodePool {
    pub(crate) fn setting<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Invalid> {
        setting(&self.metadata.annotations, key, parse)
    }

    /// Returns the most that the pool's nodes may cost together, in dollars an hour.
    pub fn max_price(&self) -> Result<Option<f64>, Invalid> {
        self.setting(labels::MAX_PRICE, parse_price)
    }

    /// Returns the percentage of the pool's CPUs that must not be spot.
    pub fn min_on_demand(&self) -> Result<Option<f64>, Invalid> {
        self.setting(labels::MIN_ON_DEMAND, |text| {
            let percent = parse_percentage(text)?;
            let requirements = Requirements::from(&self.spec.template.spec.requirements[..]);
            let allowed = requirements.get(labels::CAPACITY_TYPE);
            if self.spec.replicas.is_some() {
                Err("has no meaning in a pool with replicas; use one pool for each capacity type".to_owned())
            } else if allowed.is_some_and(|types| !types.admits(Some(CapacityType::OnDemand.as_str()))) {
                Err(format!("needs a pool whose requirement on {} allows on-demand", labels::CAPACITY_TYPE))
            } else {
                Ok(percent)
            }
        })
    }

    /// Returns the percentage of the pool's CPUs that launches may put into one spot offering.
    pub fn max_spot_share(&self) -> Result<f64, Invalid> {
        Ok(self.setting(labels::MAX_SPOT_SHARE, parse_percentage)?.unwrap_or(DEFAULT_SPOT_SHARE))
    }

    /// Returns the spread setting for replicas on the pool's nodes whose pod template has none.
    pub fn spread(&self) -> Result<Spread, Invalid> {
        Ok(self.setting(labels::SPREAD, Spread::parse)?.unwrap_or_default())
    }

    /// Returns whether an expired node waits for the disruption budgets, as a drifted one does.
    pub fn expires_within_budgets(&self) -> Result<bool, Invalid> {
        Ok(self.setting(labels::EXPIRE_WITHIN_BUDGETS, parse_switch)?.unwrap_or(false))
    }

    /// Returns whether Tenon allows for the pods that are likely to come, once they keep coming into the pool.
    pub fn anticipates(&self) -> Result<bool, Invalid> {
        Ok(self.setting(labels::ANTICIPATE, parse_switch)?.unwrap_or(true))
    }

    /// Returns how long a canary's pods must be Ready before more drifted nodes go, or `None` if there is no canary.
    pub fn canary_wait(&self) -> Result<Option<Duration>, Invalid> {
        let wait = self.setting(labels::CANARY_WAIT, |text| match text.trim() {
            "off" => Ok(None),
            wait => {
                wait.parse().map(Some).map_err(|_| format!("{text:?} is neither a duration like \"10m\" nor \"off\""))
            }
        });
        Ok(wait?.unwrap_or(Some(DEFAULT_CANARY_WAIT)))
    }

    /// Returns whether drifted nodes are replaced in one zone at a time.
    pub fn rolls_out_by_zone(&self) -> Result<bool, Invalid> {
        Ok(self.setting(labels::ROLLOUT_BY_ZONE, parse_switch)?.unwrap_or(false))
    }

    /// Returns whether a spot node counts as drifted once EC2 has recommended a rebalance.
    pub fn replaces_on_rebalance(&self) -> Result<bool, Invalid> {
        Ok(self.setting(labels::REPLACE_ON_REBALANCE, parse_switch)?.unwrap_or(false))
    }

    /// Returns what each node costs beside AWS's bill, in dollars an hour.
    pub fn node_fee(&self) -> Result<f64, Invalid> {
        Ok(self.setting(labels::NODE_FEE, parse_price)?.unwrap_or(0.0))
    }
}

fn parse_percentage(text: &str) -> Result<f64, String> {
    let percent = text.trim().strip_suffix('%').and_then(parse_decimal).filter(|percent| *percent <= 100.0);
    percent.ok_or_else(|| format!("{text:?} is not a percentage up to 100, like \"25%\""))
}

pub(crate) fn parse_switch(text: &str) -> Result<bool, String> {
    text.trim().parse().map_err(|_| format!("{text:?} is neither \"true\" nor \"false\""))
}
