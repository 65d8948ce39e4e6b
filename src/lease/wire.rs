//! A slot's record, as the protocol writes it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Lease;
use crate::record::Timestamp;

/// What a witness knows of one slot. Its times are RFC 3339, by the witness's clock.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(rename = "LeaseRecord")]
#[non_exhaustive]
pub struct Record {
    /// Empty once released. A holder whose time has run out is still named.
    pub holder: String,
    /// When this holder's tenure began; empty once released.
    pub acquired_at: String,
    /// When the lease lapses unless it is renewed; empty once released.
    pub expires_at: String,
    /// Rises with every acquisition, renewal and release.
    pub generation: i64,
    /// A fencing number: it rises with each new holder, and stays the same across renewals.
    /// Not every witness gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenure: Option<i64>,
    /// The milliseconds that were left when the witness answered. Not every witness gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remaining_ms: Option<i64>,
    /// Nobody can acquire the slot before this, since an earlier holder may still be at work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub barred_until: Option<String>,
}

impl Record {
    pub(super) fn of(lease: &Lease, now: Timestamp) -> Self {
        let is_held = !lease.holder.is_empty();
        let written = |time: Timestamp| if is_held { time.to_string() } else { String::new() };
        Self {
            holder: lease.holder.clone(),
            acquired_at: written(lease.acquired_at),
            expires_at: written(lease.expires_at),
            generation: lease.generation,
            tenure: Some(lease.tenure.0),
            remaining_ms: Some(if is_held { lease.expires_at.since(now).millis() } else { 0 }),
            barred_until: lease.is_barred(now).then(|| lease.expires_at.to_string()),
        }
    }

    /// `live`, `lapsed`, `barred`, `released` or `unused`. With a witness that does not give the
    /// time left, this machine's clock tells the first two apart.
    pub(crate) fn state(&self) -> &'static str {
        let by_our_clock = || self.expires_at.parse().is_ok_and(|at| Timestamp::now() < at);
        match self.holder.is_empty() {
            true if self.barred_until.is_some() => "barred",
            true if self.generation == 0 => "unused",
            true => "released",
            false if self.remaining_ms.map_or_else(by_our_clock, |left| left > 0) => "live",
            false => "lapsed",
        }
    }
}
