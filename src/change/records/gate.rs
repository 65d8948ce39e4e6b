//! Gates: their definitions, their runs and rulings on them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::StackName;
use crate::process::{CommandLine, Evidence};
use crate::record::{Digest, Duration, Statement, Timestamp};

/// A check that a change must pass: a command, or a person's ruling.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Gate {
    pub name: String,
    /// Who answers for it. If this is one of the signers, only they can rule on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// Gates that must pass before this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    /// Runs in the stack's directory, and passes by exiting 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<CommandLine>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub when: Option<When>,
    /// Whether it closes by `sprag gate rule`.
    #[serde(default)]
    pub ruling: bool,
    /// How long the command may run. The default is "10m".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_limit: Option<Duration>,
}

/// When a gate's command runs.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum When {
    /// On the plan, whose JSON is at $SPRAG_PLAN_JSON.
    Plan,
    /// Under the lease, just before every claim.
    PreApply,
    /// After the apply.
    Readback,
}

impl Gate {
    /// What passed or was ruled on stands only for this very definition.
    pub(crate) fn definition(&self) -> Digest {
        Digest::of_bytes(&serde_json_canonicalizer::to_vec(self).unwrap_or_default())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct GateRun {
    pub gate: String,
    pub when: When,
    pub definition: Digest,
    #[serde(flatten)]
    pub evidence: Evidence,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Ruling {
    pub stack: StackName,
    pub gate: String,
    pub definition: Digest,
    /// Verbatim.
    pub decision: String,
    pub at: Timestamp,
}

impl Statement for Ruling {
    const KIND: &'static str = "ruling";
}
