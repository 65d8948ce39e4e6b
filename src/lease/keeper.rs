//! Holding one of sprag's own leases for as long as a piece of work lasts.

use std::sync::mpsc::{self, RecvTimeoutError};

use super::Fence;
use super::own::{Keep, Leave, Take, Taken};
use crate::control::Link;
use crate::error::{Class, Context, Error, Result};
use crate::process::ProcessId;
use crate::record::{Duration, Subject};

/// Renews the lease in the background, and releases it when dropped.
pub(crate) struct Keeper {
    link: Link,
    fence: Fence,
    /// Dropping it ends the renewal.
    _running: mpsc::Sender<()>,
}

impl Keeper {
    /// How long a holder on another machine must be silent before it counts as gone.
    pub(crate) fn ttl() -> Result<Duration> {
        let chosen = std::env::var("SPRAG_LEASE_TTL").ok().map(|ttl| ttl.parse()).transpose();
        let chosen = chosen.map_err(|error: Error| error.within("SPRAG_LEASE_TTL"))?;
        Ok(chosen.unwrap_or(Duration::seconds(30)).max(Duration::seconds(1)))
    }

    /// Takes the lease, or says who has it. `what` names the subject as its users know it.
    pub(crate) fn take(link: &Link, subject: Subject, what: &str, purpose: &str) -> Result<Self> {
        let (ttl, process) = (Self::ttl()?, ProcessId::current().clone());
        let mut take = Take { subject, purpose: purpose.to_owned(), process, ttl, supersede: None };
        let fence = loop {
            match link.call(take.clone())? {
                Taken::Granted(fence) => break fence,
                Taken::Held { lease, now } if !lease.is_in_use(now) => {
                    take.supersede = Some(lease.tenure)
                }
                Taken::Held { lease, .. } => {
                    let message =
                        format!("{what} is held by {}, since {}", lease.holder, lease.acquired_at);
                    return Err(Error::busy("busy", message)
                        .with_hint("wait for that to end, then run this again"));
                }
            }
        };

        let (running, stopped) = mpsc::channel();
        let (renewer, keep) = (link.clone(), Keep { fence: fence.clone(), ttl });
        let renew = move || {
            while stopped.recv_timeout(ttl.to_std() / 3) == Err(RecvTimeoutError::Timeout) {
                if renewer.call(keep.clone()).is_err_and(|error| error.class() == Class::Busy) {
                    return;
                }
            }
        };
        std::thread::Builder::new().spawn(renew).or_failed("start renewing a lease")?;
        Ok(Self { link: link.clone(), fence, _running: running })
    }

    pub(crate) fn fence(&self) -> Fence {
        self.fence.clone()
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // If this fails, the lease ends with this process or at its expiry.
        let _ = self.link.call(Leave { fence: self.fence() });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subject() -> Subject {
        Subject::new("test", "a")
    }

    #[test]
    fn a_live_holder_excludes_others_until_it_leaves() {
        let (link, _dir) = Link::temporary();
        let first = Keeper::take(&link, subject(), "it", "first").unwrap();
        let refusal = Keeper::take(&link, subject(), "it", "second").err().unwrap();
        assert!(
            refusal.class() == Class::Busy && refusal.to_string().contains("first"),
            "{refusal}"
        );
        drop(first);
        assert_eq!(Keeper::take(&link, subject(), "it", "second").unwrap().fence().tenure.0, 2);
    }

    #[test]
    fn a_dead_holder_is_superseded_at_once_and_fenced_off() {
        let (link, _dir) = Link::temporary();
        let dead = ProcessId { started: 1, ..ProcessId::current().clone() };
        let ttl = Duration::hours(1);
        let take =
            Take { subject: subject(), purpose: "old".into(), process: dead, ttl, supersede: None };
        let Taken::Granted(fence) = link.call(take).unwrap() else { panic!("the slot was free") };
        let _successor = Keeper::take(&link, subject(), "it", "new").unwrap();
        assert_eq!(link.call(Keep { fence, ttl }).unwrap_err().code(), "superseded");
    }
}
