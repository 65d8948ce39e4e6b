//! The seal: what a plan depends on and the engine leaves unbound.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::record::{Digest, DigestKey};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Part {
    /// Where state and effects land.
    Target,
    Configuration,
    Arguments,
    Engine,
    Rules,
}

/// Keyed digests, each under the name that a refusal calls it by.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Seal(BTreeMap<Part, BTreeMap<String, String>>);

impl Seal {
    pub(crate) fn bind(
        &mut self,
        key: &DigestKey,
        part: Part,
        name: String,
        value: impl AsRef<[u8]>,
    ) {
        // With the name in it, equal values do not show as equal digests.
        let digest = key.derive(&name).digest(value);
        self.0.entry(part).or_default().insert(name, digest);
    }

    /// The names in these parts that differ.
    pub(crate) fn moved(&self, other: &Self, parts: &[Part]) -> Vec<String> {
        let none = BTreeMap::new();
        let mut moved = Vec::new();
        for part in parts {
            let [ours, theirs] = [self, other].map(|seal| seal.0.get(part).unwrap_or(&none));
            let names: BTreeSet<_> = ours.keys().chain(theirs.keys()).collect();
            moved.extend(
                names.into_iter().filter(|name| ours.get(*name) != theirs.get(*name)).cloned(),
            );
        }
        moved
    }

    pub(crate) fn digest(&self, parts: &[Part]) -> Digest {
        let parts: Vec<_> = parts.iter().map(|part| self.0.get(part)).collect();
        Digest::of_bytes(&serde_json::to_vec(&parts).unwrap_or_default())
    }
}

impl Part {
    pub(crate) const ALL: &[Self] =
        &[Self::Target, Self::Configuration, Self::Arguments, Self::Engine, Self::Rules];
    /// What a directory and an environment settle by themselves.
    pub(crate) const CHECKOUT: &[Self] = &[Self::Target, Self::Configuration, Self::Rules];
}
