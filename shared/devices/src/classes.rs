//! DeviceClasses, and the extended resources that they back.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tenon_api::k8s::{DeviceClass, DeviceSelector};

/// Every class backs the extended resource that has its name after this.
const IMPLICIT_RESOURCE: &str = "deviceclass.resource.kubernetes.io/";

#[derive(Clone, Debug, Default)]
pub struct Classes(BTreeMap<String, DeviceClass>);

impl Classes {
    pub fn set(&mut self, class: DeviceClass) {
        self.0.insert(class.metadata.name.clone(), class);
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn selectors(&self, class: &str) -> Option<&[DeviceSelector]> {
        Some(&self.0.get(class)?.spec.selectors)
    }

    /// Returns the names of the extended resources that the classes back.
    pub fn resources(&self) -> impl Iterator<Item = String> {
        let implicit = self.0.keys().map(|name| format!("{IMPLICIT_RESOURCE}{name}"));
        implicit.chain(self.0.values().filter_map(|class| class.spec.extended_resource_name.clone()))
    }

    /// Returns the name of the class that backs an extended resource. Of several, Kubernetes takes the newest, and
    /// then the first by name.
    pub fn backing(&self, resource: &str) -> Option<&str> {
        let class = match resource.strip_prefix(IMPLICIT_RESOURCE) {
            Some(name) => self.0.get(name),
            None => (self.0.values())
                .filter(|class| class.spec.extended_resource_name.as_deref() == Some(resource))
                .min_by_key(|class| Reverse(class.metadata.creation_timestamp)),
        };
        class.map(|class| &*class.metadata.name)
    }
}

impl FromIterator<DeviceClass> for Classes {
    fn from_iter<I: IntoIterator<Item = DeviceClass>>(classes: I) -> Self {
        Self(classes.into_iter().map(|class| (class.metadata.name.clone(), class)).collect())
    }
}
