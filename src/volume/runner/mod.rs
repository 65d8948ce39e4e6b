//! The node's side of a handoff. Each command takes the volume's lane, looks at where the last
//! one got to, and goes on from there.

mod abort;
mod adopt;
mod hold;

use std::time::Duration;

use super::controller::{OpenSession, Session, ShowVolume};
use super::lane::Lane;
use super::{NodeName, Volume, VolumeName};
use crate::control::{Call, Home, Link};
use crate::error::{Error, Result};

/// How long a step waits for a server that is restarting.
const OUTAGE: Duration = Duration::from_secs(5);

/// This node, at work on one volume.
pub(crate) struct Node<'a> {
    home: &'a Home,
    link: &'a Link,
    volume: VolumeName,
    lane: Lane,
}

impl<'a> Node<'a> {
    pub(crate) fn enter(home: &'a Home, link: &'a Link, volume: VolumeName) -> Result<Self> {
        Ok(Self { lane: Lane::enter(home, &volume)?, home, link, volume })
    }

    fn call<C: Call + Clone>(&self, call: C) -> Result<C::Reply> {
        self.link.call_patiently(&call, OUTAGE)
    }

    fn show(&self) -> Result<Volume> {
        self.call(ShowVolume { volume: self.volume.clone() })
    }

    /// A session as the node that took the fence.
    fn session_as(&self, node: &NodeName) -> Result<Session> {
        let (volume, otherwise) = (self.volume.clone(), node.clone());
        self.call(OpenSession { volume, node: Some(node.clone()), otherwise })
    }

    fn half_aborted(&self) -> Error {
        Error::refused("wrong_phase", format!("an abort of {} was cut off", self.volume))
            .with_hint(format!("sprag volume abort {}", self.volume))
    }
}
