//! What a server does for tenants unasked: it runs open operations that nobody holds, whoever
//! asked for them or began them, moves the rollout on, and reconciles on a timer.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use super::blueprint::Blueprint;
use super::controller::rollouts::{AdvanceRollout, ListRollouts};
use super::controller::shared::{AnnounceRunner, ShowRunner};
use super::controller::work::{ListOpenOperations, OpenOperation, Ticket};
use super::engine::{self, Outside};
use super::records::{OperationId, Release};
use super::rollout::Rollout;
use super::runner::{Holds, Left, Runner};
use super::settings;
use crate::control::Link;
use crate::error::{Class, Context, Result};
use crate::process::ProcessId;
use crate::record::Timestamp;

/// How soon new work is noticed.
const TICK: Duration = Duration::from_millis(100);

/// How long things are left alone after an error.
const REST: Duration = Duration::from_secs(2);

/// How long one reading of the files serves a queue of operations.
const FRESH_FOR: Duration = Duration::from_millis(50);
const USUAL_SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// Dropping it lets no further step start. One that is cut off is repeated by whoever is next.
struct Guard(Arc<Shared>);

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.stopping.store(true, Ordering::Relaxed);
    }
}

struct Shared {
    link: Link,
    dir: PathBuf,
    holds: Arc<Holds>,
    outside: Option<Box<dyn Outside>>,
    stopping: AtomicBool,
    /// The operations that this server's threads have been handed.
    handed: Mutex<HashSet<OperationId>>,
}

/// Starts the work that a server does for tenants, if `dir`'s sprag.toml has `[tenants]`.
/// It ends when the returned guard is dropped.
pub(crate) fn start_background(link: &Link, dir: &Path) -> Result<impl Send + use<>> {
    let Some(config) = settings::load(dir)? else { return Ok(None) };
    let (outside, holds) = (engine::outside(&config.settings)?, Holds::start(link)?);
    let every = config.settings.reconcile_every.map_or(USUAL_SWEEP_INTERVAL, |span| span.to_std());
    let Blueprint { release, settings, .. } =
        Runner::new(link, config, Arc::clone(&holds))?.blueprint;
    let (link, dir, stopping, handed) = (link.clone(), dir.into(), false.into(), Mutex::default());
    let shared = Arc::new(Shared { link, dir, holds, outside, stopping, handed });
    let guard = Guard(Arc::clone(&shared));
    shared.announce(Ok(release))?;

    let (jobs, queue) = mpsc::sync_channel::<Job>(0);
    let queue = Arc::new(Mutex::new(queue));
    for _ in 0..settings.concurrency() {
        let (shared, queue) = (Arc::clone(&shared), Arc::clone(&queue));
        spawn(move || {
            while let Some(job) = queue.lock().ok().and_then(|queue| queue.recv().ok()) {
                shared.work(&job);
            }
        })?;
    }
    let herald = Arc::clone(&shared);
    spawn(move || {
        herald.repeat(herald.holds.ttl.to_std() / 3, || herald.announce(herald.release()));
    })?;
    spawn(move || {
        let mut dispatcher = Dispatcher { shared: &shared, jobs, every, swept: None, runner: None };
        shared.repeat(TICK, || dispatcher.tick());
    })?;
    Ok(Some(guard))
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = std::thread::Builder::new().name("tenants".into());
    thread.spawn(work).map(drop).or_failed("start a thread for tenants")
}

enum Job {
    Run(Ticket, Arc<Runner>),
    Reconcile(Ticket),
}

impl Shared {
    fn is_running(&self) -> bool {
        !self.stopping.load(Ordering::Relaxed)
    }

    fn repeat(&self, pause: Duration, mut work: impl FnMut() -> Result<()>) {
        while self.is_running() {
            let done = work().inspect_err(|error| tracing::warn!(%error, "tenant work is held up"));
            std::thread::sleep(if done.is_ok() { pause } else { pause.max(REST) });
        }
    }

    fn release(&self) -> Result<Release> {
        Blueprint::load(settings::require(&self.dir)?).map(|blueprint| blueprint.release)
    }

    fn announce(&self, release: Result<Release>) -> Result<()> {
        let (process, ttl) = (ProcessId::current().clone(), self.holds.ttl);
        self.link.call(AnnounceRunner { process, ttl, release })
    }

    fn handed(&self) -> std::sync::MutexGuard<'_, HashSet<OperationId>> {
        self.handed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work(&self, job: &Job) {
        let (Job::Run(Ticket { operation, .. }, _) | Job::Reconcile(Ticket { operation, .. })) =
            job;
        let left = match (job, &self.outside) {
            (Job::Run(ticket, runner), _) => runner.run(ticket, || self.is_running()).map(|left| {
                if let Left::Ended(tenant) = left {
                    let status = tenant.operation.map(|ended| ended.status.to_string());
                    tracing::info!(%operation, status, "tenant operation ended");
                }
            }),
            (Job::Reconcile(ticket), Some(outside)) => {
                engine::reconcile(&self.link, &**outside, ticket).map(drop)
            }
            (Job::Reconcile(_), None) => Ok(()),
        };
        // Busy means that another server was quicker.
        if let Some(error) = left.err().filter(|error| error.class() != Class::Busy) {
            tracing::warn!(%operation, %error, "tenant operation is held up");
            std::thread::sleep(REST);
        }
        self.handed().remove(operation);
    }
}

struct Dispatcher<'a> {
    shared: &'a Shared,
    /// Blocks until a thread is free.
    jobs: mpsc::SyncSender<Job>,
    every: Duration,
    /// When the last sweep began, and the request for one that it answered.
    swept: Option<(Instant, Option<Timestamp>)>,
    runner: Option<(Arc<Runner>, Instant)>,
}

impl Dispatcher<'_> {
    fn tick(&mut self) -> Result<()> {
        let link = &self.shared.link;
        let (sweeps, mut after, mut in_progress) = (self.is_time_to_sweep()?, None, HashSet::new());
        loop {
            let page = link.call(ListOpenOperations { after })?;
            for open in page.items {
                in_progress.insert(open.ticket.operation.clone());
                self.hand_out(open, sweeps)?;
            }
            after = page.next.filter(|_| self.shared.is_running());
            if after.is_none() {
                break;
            }
        }
        let latest = link.call(ListRollouts { limit: Some(1), after: None })?.items.pop();
        if let Some(Rollout { id, wave, .. }) = latest.filter(Rollout::is_active)
            && !wave.iter().any(|operation| in_progress.contains(operation))
        {
            link.call(AdvanceRollout { id, release: self.runner()?.blueprint.release.clone() })?;
        }
        Ok(())
    }

    fn is_time_to_sweep(&mut self) -> Result<bool> {
        if self.shared.outside.is_none() {
            return Ok(false);
        }
        let asked = self.shared.link.call(ShowRunner {})?.reconcile_asked_at;
        let due = self.swept.is_none_or(|(at, seen)| at.elapsed() >= self.every || seen != asked);
        if due {
            self.swept = Some((Instant::now(), asked));
        }
        Ok(due)
    }

    fn hand_out(&mut self, open: OpenOperation, sweeps: bool) -> Result<()> {
        let OpenOperation { ticket, holder, run } = open;
        let operation = ticket.operation.clone();
        if holder.is_some()
            || !self.shared.is_running()
            || self.shared.handed().contains(&operation)
        {
            return Ok(());
        }
        let job = match self.shared.outside {
            None => Job::Run(ticket, self.runner()?),
            Some(_) if run.is_none() || sweeps => Job::Reconcile(ticket),
            Some(_) => return Ok(()),
        };
        self.shared.handed().insert(operation);
        self.jobs.send(job).or_failed("hand an operation to a thread")
    }

    /// A runner for the files as they are now, so that a new release needs no restart.
    fn runner(&mut self) -> Result<Arc<Runner>> {
        if let Some((runner, _)) = self.runner.as_ref().filter(|(_, at)| at.elapsed() < FRESH_FOR) {
            return Ok(Arc::clone(runner));
        }
        let Shared { link, dir, holds, .. } = self.shared;
        let loaded =
            settings::require(dir).and_then(|read| Runner::new(link, read, Arc::clone(holds)));
        // Those who wait for this server are told why nothing happens.
        let runner =
            loaded.or_else(|error| self.shared.announce(Err(error.clone())).and(Err(error)));
        Ok(Arc::clone(&self.runner.insert((Arc::new(runner?), Instant::now())).0))
    }
}
