//! What a state holds, by address.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::State;
use crate::record::DigestKey;
use crate::tofu::Address;
use crate::tofu::plan::collect_leaves;

/// The managed objects of a state. Ids can hold secrets, so it stays private.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Inventory(BTreeMap<Address, Held>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Held {
    /// A digest of the current object; `None` if there is none.
    pub object: Option<String>,
    pub id: Option<String>,
    pub tainted: bool,
    /// How many old objects await their delete.
    pub deposed: usize,
}

impl Inventory {
    pub(crate) fn at(&self, address: &Address) -> Held {
        self.0.get(&address.normalised()).cloned().unwrap_or_default()
    }

    pub(crate) fn holds(&self, address: &Address) -> bool {
        self.at(address).object.is_some()
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.0.keys()
    }

    #[cfg(test)]
    pub(crate) fn with(mut self, address: &Address, id: &str) -> Self {
        let held = Held { object: Some(id.into()), id: Some(id.into()), ..Held::default() };
        self.0.insert(address.clone(), held);
        self
    }
}

impl State {
    pub(crate) fn inventory(&self, key: &DigestKey) -> Inventory {
        #[derive(Default, Deserialize)]
        struct Identified {
            id: Option<String>,
        }
        let mut inventory = BTreeMap::<_, Held>::new();
        for resource in self.resources.iter().filter(|resource| !resource.place(None).data) {
            for instance in &resource.instances {
                let held = inventory.entry(resource.place(Some(instance)).address()).or_default();
                if instance.get::<String>("deposed").is_empty() {
                    held.object = Some(instance.digest(key));
                    held.id = instance.get::<Identified>("attributes").id;
                    held.tainted = instance.get::<String>("status") == "tainted";
                } else {
                    held.deposed += 1;
                }
            }
        }
        Inventory(inventory)
    }

    /// The values that the state marks as sensitive.
    pub(crate) fn secrets(&self) -> BTreeSet<String> {
        let mut secrets = BTreeSet::new();
        for output in self.head.get::<BTreeMap<String, Value>>("outputs").values() {
            if output["sensitive"] == true {
                collect_leaves(&output["value"], &mut secrets);
            }
        }
        for instance in self.resources.iter().flat_map(|resource| &resource.instances) {
            let paths: Vec<Vec<Value>> = instance.get("sensitive_attributes");
            let attributes =
                if paths.is_empty() { Value::Null } else { instance.get("attributes") };
            for path in paths {
                collect_leaves(untyped(path.iter().fold(&attributes, follow)), &mut secrets);
            }
        }
        secrets
    }
}

fn untyped(value: &Value) -> &Value {
    if crate::tofu::schema::is_typed(value) { &value["value"] } else { value }
}

/// A step that leads nowhere, as into a set, leaves the whole value marked.
fn follow<'a>(value: &'a Value, step: &Value) -> &'a Value {
    let value = untyped(value);
    let part = match untyped(&step["value"]) {
        Value::String(name) => value.get(name),
        index => index.as_u64().and_then(|index| value.get(index as usize)),
    };
    part.unwrap_or(value)
}
