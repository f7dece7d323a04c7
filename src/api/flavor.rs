//! A Partition's `flavors`. The comments on the fields are what `kubectl explain` prints.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{partition::NodeSelector, reader::Reader};
use crate::model::{
    Labels, ResourceName,
    config::{self, Field, bounds, quoted},
    fleet::DeviceClass,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    rename_all = "camelCase",
    deny_unknown_fields,
    expecting = "a map of name, resource and nodeSelector"
)]
pub struct Flavor {
    /// A name with a domain, such as example.com/h100. Any max, guarantee or limit may use it.
    #[schemars(length(min = 1, max = 317))]
    pub name: String,
    /// The resource that pods request, such as nvidia.com/gpu.
    #[schemars(length(min = 1, max = 317))]
    pub resource: String,
    /// The nodes on which that resource is charged under this name too.
    pub node_selector: NodeSelector,
}

pub(super) fn read_flavors(flavors: Vec<Flavor>, reader: &mut Reader, at: &Field) -> Vec<config::Flavor> {
    if flavors.len() > bounds::FLAVORS {
        reader.fault(
            at.clone(),
            format!("it has {} flavors, and the limit is {}.", flavors.len(), bounds::FLAVORS),
        );
        return Vec::new();
    }
    for (index, Flavor { name, .. }) in flavors.iter().enumerate() {
        let fault = if !Labels::is_key(name) || !ResourceName::from(name.as_str()).is_extended() {
            "is not a name with a domain. Write one such as example.com/h100"
        } else if name.starts_with(DeviceClass::RESOURCE_PREFIX) {
            "is the name of a DeviceClass. Choose another domain"
        } else if flavors.iter().any(|other| other.resource == *name) {
            "is also the resource of a flavor. Give the flavor a name of its own"
        } else if flavors[..index].iter().any(|other| other.name == *name) {
            "is listed twice. Select all of its nodes in one entry"
        } else {
            continue;
        };
        reader.fault(at.index(index).key("name"), format!("{} {fault}.", quoted(name)));
    }
    let read = |(index, flavor): (usize, Flavor)| config::Flavor {
        name: flavor.name.as_str().into(),
        resource: flavor.resource.as_str().into(),
        node_selector: flavor.node_selector.read(reader, &at.index(index).key("nodeSelector")),
    };
    flavors.into_iter().enumerate().map(read).collect()
}

impl From<&config::Flavor> for Flavor {
    fn from(flavor: &config::Flavor) -> Self {
        let (name, resource) = (flavor.name.to_string(), flavor.resource.to_string());
        Self { name, resource, node_selector: (&flavor.node_selector).into() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::api::Partition;

    #[test]
    fn a_flavor_needs_a_name_of_its_own() {
        let read = |names: &[&str]| {
            let flavors =
                names.iter().map(|name| json!({"name": name, "resource": "a.io/gpu", "nodeSelector": {}}));
            Partition::new("default", json!({"flavors": flavors.collect::<Vec<_>>()}))
                .to_model()
                .map_err(|it| format!("{it:?}"))
        };
        assert!(read(&["a.io/h100", "a.io/l4"]).is_ok());
        for (names, words) in [
            (&["h100"][..], "with a domain"),
            (&["a.io/gpu"], "of its own"),
            (&["a.io/h100", "a.io/h100"], "twice"),
            (&["deviceclass.resource.kubernetes.io/gpu"], "DeviceClass"),
            (&["a.io/h100"; 65], "the limit is 64"),
        ] {
            assert!(read(names).unwrap_err().contains(words), "{names:?}");
        }
    }
}
