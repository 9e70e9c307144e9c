//! The input's valid EC2NodeClasses, by name.

use std::collections::BTreeMap;

use tenon_api::{EC2NodeClass, NodeClaim};
use tenon_planner::Drift;

use super::class_edits;
use super::objects::{Objects, manifests};
use crate::error::BadInput;

manifests!(EC2NodeClass);

pub struct Classes {
    current: BTreeMap<String, EC2NodeClass>,
    /// As they were before a file replaced them.
    originals: BTreeMap<String, EC2NodeClass>,
}

impl Classes {
    pub fn load(objects: &Objects) -> Result<Self, BadInput> {
        let classes = objects.valid("EC2NodeClass", EC2NodeClass::validate)?;
        let named = |class: EC2NodeClass| (class.metadata.name.clone(), class);
        let originals = objects.original_classes().map(named).collect();
        Ok(Self { current: classes.into_iter().map(named).collect(), originals })
    }

    pub fn get(&self, name: &str) -> Option<&EC2NodeClass> {
        self.current.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &EC2NodeClass)> {
        self.current.iter()
    }

    pub fn names_with_max_pods(&self) -> impl Iterator<Item = String> {
        self.current.iter().filter(|(_, class)| class.spec.sets_max_pods()).map(|(name, _)| name.clone())
    }

    /// Finds an edit of the class, or an image that its status no longer lists. Other drift cannot be seen without
    /// the AWS account.
    pub fn drift(&self, claim: &NodeClaim) -> Option<Drift> {
        let (name, image) = (&claim.spec.node_class_ref.name, claim.status.image_id.as_ref());
        let class = self.current.get(name)?;
        let by_edit = |original| class_edits::drift(original, class, image.map(String::as_str));
        if let Some(drift) = self.originals.get(name).and_then(by_edit) {
            return Some(drift);
        }
        let (image, current) = (image?, &class.status.amis);
        (!current.is_empty() && current.iter().all(|ami| ami.id != *image)).then(|| Drift {
            reason: "AMIDrift".to_owned(),
            message: format!("it runs {image}, which EC2NodeClass {} no longer selects", class.metadata.name),
        })
    }
}
