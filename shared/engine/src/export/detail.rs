//! The groups of series that grow with the cluster or the catalogue, and can be turned off.

use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Detail {
    pub nodes: bool,
    pub pods: bool,
    pub offerings: bool,
}

impl Detail {
    /// What [`Detail::from_str`] takes.
    pub const EXPECTED: &str = "none, or some of nodes, pods and offerings with commas between them";
}

impl Default for Detail {
    fn default() -> Self {
        Self { nodes: true, pods: false, offerings: false }
    }
}

impl FromStr for Detail {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut detail = Self { nodes: false, pods: false, offerings: false };
        if text == "none" {
            return Ok(detail);
        }
        for word in text.split(',') {
            match word.trim() {
                "nodes" => detail.nodes = true,
                "pods" => detail.pods = true,
                "offerings" => detail.offerings = true,
                _ => return Err(format!("it must be {}", Self::EXPECTED)),
            }
        }
        Ok(detail)
    }
}
