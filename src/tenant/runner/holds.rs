//! The tenant leases that one process holds. One thread renews them all, and they are taken and
//! released inside the calls that start and end the work, so a lease costs no commit of its own.

use std::collections::HashMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::control::Link;
use crate::error::{Context, Result};
use crate::lease::own::Keep;
use crate::lease::{Fence, Keeper};
use crate::record::Duration;
use crate::tenant::records::TenantId;

type Fences = Mutex<HashMap<TenantId, Option<Fence>>>;

fn lock(fences: &Fences) -> MutexGuard<'_, HashMap<TenantId, Option<Fence>>> {
    fences.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(in crate::tenant) struct Holds {
    pub ttl: Duration,
    fences: Arc<Fences>,
    /// Dropping it ends the renewal.
    _running: mpsc::Sender<()>,
}

impl Holds {
    pub(in crate::tenant) fn start(link: &Link) -> Result<Arc<Self>> {
        let (ttl, fences) = (Keeper::ttl()?, Arc::<Fences>::default());
        let (running, stopped) = mpsc::channel();
        let (link, held) = (link.clone(), Arc::clone(&fences));
        let renew = move || {
            while stopped.recv_timeout(ttl.to_std() / 3) == Err(RecvTimeoutError::Timeout) {
                let fences: Vec<_> = lock(&held).values().flatten().cloned().collect();
                for fence in fences {
                    // A holder that was superseded learns of it when it next reports.
                    let _ = link.call(Keep { fence, ttl });
                }
            }
        };
        std::thread::Builder::new().spawn(renew).or_failed("start renewing leases")?;
        Ok(Arc::new(Self { ttl, fences, _running: running }))
    }

    /// Makes the calling thread this process's only one for `tenant`; `None` if there is another.
    pub(super) fn enter(&self, tenant: &TenantId) -> Option<Hold<'_>> {
        let mut fences = lock(&self.fences);
        (!fences.contains_key(tenant)).then(|| {
            fences.insert(tenant.clone(), None);
            Hold { fences: &self.fences, tenant: tenant.clone() }
        })
    }
}

/// While it lives, the lease given to [`Hold::renew`] is renewed.
pub(super) struct Hold<'a> {
    fences: &'a Fences,
    tenant: TenantId,
}

impl Hold<'_> {
    pub(super) fn renew(&self, fence: &Fence) {
        lock(self.fences).insert(self.tenant.clone(), Some(fence.clone()));
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        lock(self.fences).remove(&self.tenant);
    }
}
